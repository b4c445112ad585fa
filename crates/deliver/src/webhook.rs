//! Webhooks, signed as the Standard Webhooks specification says.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, StatusCode, redirect};
use sha2::Sha256;
use shukei_model::Webhooks;
use url::{Host, Url};

use crate::DeliveryError;
use crate::guard::Guard;

const TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_URL: usize = 2048;

pub fn hmac_sha256(key: &[u8], message: &[u8]) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(message).finalize().into_bytes().into()
}

pub struct WebhookSender {
    guard: Arc<Guard>,
    /// Built on first use, since reading the system's certificates is slow.
    client: OnceLock<Result<Client, String>>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the address is not on the public internet; the operator can list it under `webhooks: {{allow: [...]}}`"
)]
struct NotPublic;

impl WebhookSender {
    pub fn new(settings: &Webhooks) -> Self {
        Self { guard: Arc::new(Guard(settings.allow.clone())), client: OnceLock::new() }
    }

    /// Checks all that can be told without looking the host up.
    pub fn check(&self, url: &str) -> Result<Url, String> {
        if url.len() > LONGEST_URL {
            return Err(format!("an address is at most {LONGEST_URL} bytes"));
        }
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("expected an address such as https://example.com/hook")?;
        let is_allowed = match url.host() {
            Some(Host::Ipv4(address)) => self.guard.allows(address.into()),
            Some(Host::Ipv6(address)) => self.guard.allows(address.into()),
            Some(Host::Domain(name))
                if name.trim_end_matches('.').rsplit('.').next() == Some("localhost") =>
            {
                self.guard.allows_host(name) || self.guard.allows(IpAddr::from([127, 0, 0, 1]))
            }
            host => host.is_some(),
        };
        if is_allowed { Ok(url) } else { Err(NotPublic.to_string()) }
    }

    /// `id` is the same on every try, so that the receiver can tell a repeat.
    pub async fn send(
        &self,
        url: &str,
        secret: &[u8],
        id: &str,
        body: String,
        now: Timestamp,
    ) -> Result<(), DeliveryError> {
        let url = self.check(url).map_err(DeliveryError::Rejected)?;
        let request = (self.client()?.post(url))
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", now.as_second())
            .header("webhook-signature", signature(secret, id, now.as_second(), &body));
        match request.body(body).send().await.map(|response| response.status()) {
            Ok(status) if status.is_success() => Ok(()),
            Ok(status) if status.is_redirection() => Err(DeliveryError::Rejected(format!(
                "it answered {status}, and redirects are not followed"
            ))),
            Ok(status @ StatusCode::GONE) => {
                Err(DeliveryError::Rejected(format!("it answered {status}")))
            }
            Ok(status) => Err(DeliveryError::Deferred(format!("it answered {status}"))),
            Err(error) => {
                let error = error.without_url();
                let cause =
                    std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
                        error.source()
                    })
                    .last();
                match cause.unwrap_or(&error) {
                    cause if cause.is::<NotPublic>() => {
                        Err(DeliveryError::Rejected(cause.to_string()))
                    }
                    cause => {
                        Err(DeliveryError::Deferred(format!("it could not be reached: {cause}")))
                    }
                }
            }
        }
    }

    fn client(&self) -> Result<&Client, DeliveryError> {
        let build = || {
            // A proxy or a redirect would reach addresses that the guard never saw.
            let builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
            let builder = builder
                .dns_resolver(GuardedResolver(self.guard.clone()))
                .timeout(TIMEOUT)
                .user_agent("shukei");
            builder.build().map_err(|error| error.to_string())
        };
        self.client.get_or_init(build).as_ref().map_err(|why| DeliveryError::Down(why.clone()))
    }
}

fn signature(secret: &[u8], id: &str, timestamp: i64, body: &str) -> String {
    format!(
        "v1,{}",
        BASE64_STANDARD.encode(hmac_sha256(secret, format!("{id}.{timestamp}.{body}").as_bytes()))
    )
}

/// The addresses that are checked are the very ones connected to, so a name cannot change between.
struct GuardedResolver(Arc<Guard>);

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.0.clone();
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<SocketAddr> = found
                .filter(|address| guard.allows_host(name.as_str()) || guard.allows(address.ip()))
                .collect();
            if allowed.is_empty() {
                Err(NotPublic.into())
            } else {
                Ok(Box::new(allowed.into_iter()) as Addrs)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_refused_however_it_is_spelled() {
        let sender = WebhookSender::new(&Webhooks::default());
        for host in [
            "127.0.0.1",
            "127.1",
            "2130706433",
            "0x7f.0.0.1",
            "[::1]",
            "[::ffff:7f00:1]",
            "LOCALHOST.",
            "a.localhost",
            "example.com@127.0.0.1",
        ] {
            assert!(
                sender.check(&format!("http://{host}/hook")).unwrap_err().contains("public"),
                "{host}"
            );
        }
        assert!(sender.check("file:///etc/passwd").is_err());
        assert!(sender.check("https://example.com/hook").is_ok());
    }

    #[tokio::test]
    async fn a_name_that_resolves_to_loopback_gives_no_address_unless_listed() {
        let resolve = |allow: Vec<shukei_model::Allowed>| {
            GuardedResolver(Arc::new(Guard(allow))).resolve("localhost".parse().unwrap())
        };
        assert!(resolve(Vec::new()).await.is_err_and(|error| error.is::<NotPublic>()));
        assert!(resolve(vec!["localhost".to_owned().try_into().unwrap()]).await.is_ok());
    }
}
