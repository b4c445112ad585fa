//! Connections, which fail over along the list of nodes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::uri::{AMQPAuthority, AMQPScheme, AMQPUri, AMQPUserInfo, SASLMechanism};
use lapin::{Channel, Connection, ConnectionProperties};
use tokio::sync::Mutex;

use crate::address::Address;
use crate::{BusError, Result, in_time};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// A connection that misses two is closed.
const HEARTBEAT_SECONDS: u16 = 10;

pub(super) struct Nodes {
    uris: Vec<AMQPUri>,
    /// The one to try first. It starts anywhere, so that processes spread over the nodes.
    next: AtomicUsize,
    authorities: Option<String>,
    /// A certificate and its key.
    identity: Option<(String, String)>,
}

impl Nodes {
    pub fn new(address: &mut Address) -> Result<Self> {
        let authorities = address.take_file("ca")?;
        let identity = address.take_file("cert")?.zip(address.take_file("key")?);
        let (scheme, port) = match address.scheme.as_str() {
            "amqps" => (AMQPScheme::AMQPS, 5671),
            _ if authorities.is_some() || identity.is_some() => {
                return Err(BusError::Refused("certificates need `amqps://`".to_owned()));
            }
            _ => (AMQPScheme::AMQP, 5672),
        };
        let mut uri = AMQPUri { scheme, ..Default::default() };
        uri.query.heartbeat = Some(address.take("heartbeat")?.unwrap_or(HEARTBEAT_SECONDS));
        uri.query.connection_timeout = Some(CONNECT_TIME.as_millis() as u64);
        if identity.is_some() && address.credentials.is_none() {
            uri.query.auth_mechanism = Some(SASLMechanism::External);
        }
        if !address.path.is_empty() {
            uri.vhost.clone_from(&address.path);
        }
        let userinfo = address.credentials.clone();
        let userinfo = userinfo.map(|(username, password)| AMQPUserInfo { username, password });
        let uris = address.hosts(port).into_iter().map(|(host, port)| AMQPUri {
            authority: AMQPAuthority { userinfo: userinfo.clone().unwrap_or_default(), host, port },
            ..uri.clone()
        });
        let next = AtomicUsize::new(rand::random::<u16>().into());
        Ok(Self { uris: uris.collect(), next, authorities, identity })
    }

    async fn connect(&self) -> Result<Connection> {
        let (first, mut failures) = (self.next.fetch_add(1, Ordering::Relaxed), Vec::new());
        for uri in self.uris.iter().cycle().skip(first % self.uris.len()).take(self.uris.len()) {
            let identity = self.identity.clone();
            let tls = OwnedTLSConfig {
                identity: identity
                    .map(|(pem, key)| OwnedIdentity::PKCS8 { pem: pem.into(), key: key.into() }),
                cert_chain: self.authorities.clone(),
            };
            let properties = ConnectionProperties::default().with_connection_name("shukei".into());
            let runtime = lapin::runtime::default_runtime()?;
            let connecting =
                Connection::connect_uri_with_config(uri.clone(), properties, tls, runtime);
            let why = match tokio::time::timeout(CONNECT_TIME, connecting).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer".to_owned(),
            };
            failures.push(format!("{}:{}: {why}", uri.authority.host, uri.authority.port));
        }
        Err(BusError::unavailable(failures.join("; ")))
    }
}

/// A connection that is made again, to the next node, once it is lost.
#[derive(Default)]
pub(super) struct Link(Mutex<Option<Connection>>);

impl Link {
    pub async fn channel(&self, nodes: &Nodes) -> Result<Channel> {
        let mut link = self.0.lock().await;
        let connection = match link.take().filter(|connection| connection.status().connected()) {
            Some(connection) => connection,
            None => nodes.connect().await?,
        };
        let channel = in_time(async { Ok(connection.create_channel().await?) }).await?;
        *link = Some(connection);
        Ok(channel)
    }

    /// Channels that are open keep the connection until they close.
    pub async fn abandon(&self) {
        *self.0.lock().await = None;
    }
}
