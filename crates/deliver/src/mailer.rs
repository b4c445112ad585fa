//! Sends letters over pooled SMTP connections, or writes them to a folder.

use std::path::{Path, PathBuf};
use std::time::Duration;

use lettre::message::header::ContentType;
use lettre::message::{Mailbox, MultiPart};
use lettre::transport::smtp::PoolConfig;
use lettre::{Address, AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use parking_lot::Mutex;
use shukei_model::{Invalid, Mail, Services};
use tokio::sync::OnceCell;
use tokio::time::Instant;
use url::{Host, Url};

use crate::{DeliveryError, Letter};

const TIMEOUT: Duration = Duration::from_secs(60);
/// While the server is down, it is tried this often rather than once for every letter.
const WHILE_DOWN: Duration = Duration::from_secs(2);

type Smtp = AsyncSmtpTransport<Tokio1Executor>;

pub struct Mailer {
    from: Mailbox,
    route: Route,
    spacing: Duration,
    /// When the next letter may go.
    next_turn: Mutex<Instant>,
}

enum Route {
    Smtp { url: Url, pool: OnceCell<Smtp> },
    Folder(PathBuf),
}

/// One plain address, which can hold no line break and so no header.
pub fn parse_address(address: &str) -> Result<Address, String> {
    address.trim().parse().map_err(|_| format!("{address:?} is not a mail address"))
}

impl Mailer {
    /// How many letters are sent at once.
    pub const CONNECTIONS: usize = 8;

    /// `None` if the project has no `smtp`. A folder is relative to `project`.
    pub fn new(
        services: &Services,
        settings: &Mail,
        project: &Path,
    ) -> Result<Option<Self>, Invalid> {
        let (Some(smtp), Some(from)) = (&services.smtp, &services.mail_from) else {
            return Ok(None);
        };
        let route = match smtp.strip_prefix("folder:") {
            Some(folder) => Route::Folder(project.join(folder)),
            None => Route::Smtp {
                url: with_safe_tls(smtp).map_err(|why| Invalid::new("services.smtp", why))?,
                pool: OnceCell::new(),
            },
        };
        Ok(Some(Self {
            from: from.parse().map_err(|_| {
                Invalid::new("services.mail_from", format!("{from:?} is not a mail address"))
            })?,
            route,
            spacing: settings
                .per_second
                .map_or(Duration::ZERO, |rate| Duration::from_secs(1) / rate.get()),
            next_turn: Mutex::new(Instant::now()),
        }))
    }

    /// Connects and signs in.
    pub async fn check(&self) -> Result<(), DeliveryError> {
        match &self.route {
            Route::Smtp { url, pool } => {
                in_time(connect(url, pool).await?.test_connection()).await.map(drop)
            }
            Route::Folder(_) => Ok(()),
        }
    }

    /// `id` is the same on every try, so that mail programs can tell a repeat.
    pub async fn send(&self, to: &str, id: &str, letter: Letter) -> Result<(), DeliveryError> {
        let turn = {
            let mut next = self.next_turn.lock();
            let turn = Instant::now().max(*next);
            *next = turn + self.spacing;
            turn
        };
        if turn > Instant::now() {
            tokio::time::sleep_until(turn).await;
        }
        let message = self.compose(to, id, letter).map_err(DeliveryError::Rejected)?;
        let sent = match &self.route {
            Route::Smtp { url, pool } => {
                match in_time(connect(url, pool).await?.send(message)).await {
                    Err(DeliveryError::Down(why)) if why.contains("SMTPUTF8") => {
                        Err(DeliveryError::Rejected(why))
                    }
                    sent => sent.map(drop),
                }
            }
            Route::Folder(folder) => {
                let written = std::fs::create_dir_all(folder).and_then(|()| {
                    std::fs::write(folder.join(format!("{id}.eml")), message.formatted())
                });
                written
                    .map_err(|error| DeliveryError::Down(format!("{}: {error}", folder.display())))
            }
        };
        if matches!(sent, Err(DeliveryError::Down(_))) {
            let mut next = self.next_turn.lock();
            *next = (Instant::now() + WHILE_DOWN).max(*next);
        }
        sent
    }

    fn compose(&self, to: &str, id: &str, mut letter: Letter) -> Result<Message, String> {
        let mut body = MultiPart::alternative_plain_html(letter.text(), letter.html());
        if let Some(file) = letter.attachment.take() {
            let kind = ContentType::parse(&file.media_type).map_err(|error| error.to_string())?;
            // Base64, since any other encoding lets servers change the file's line ends.
            let content = lettre::message::Body::new_with_encoding(
                file.content,
                lettre::message::header::ContentTransferEncoding::Base64,
            );
            let part = lettre::message::Attachment::new(file.name)
                .body(content.map_err(|_| "the file cannot be encoded")?, kind);
            body = MultiPart::mixed().multipart(body).singlepart(part);
        }
        let message = Message::builder()
            .from(self.from.clone())
            .to(Mailbox::new(None, parse_address(to)?))
            .subject(letter.subject.replace(char::is_control, " "))
            .message_id(Some(format!("<{id}@{}>", self.from.email.domain())));
        message.multipart(body).map_err(|error| error.to_string())
    }
}

/// Reports and passwords leave this host only over TLS, unless the address says `?tls=none`.
fn with_safe_tls(address: &str) -> Result<Url, &'static str> {
    let url = Url::parse(address)
        .ok()
        .filter(|url| matches!(url.scheme(), "smtp" | "smtps") && url.has_host());
    let mut url = url.ok_or("expected smtp://HOST:PORT or smtps://HOST:PORT, perhaps with USER:PASSWORD@, or folder:PATH")?;
    let host = url.host_str().and_then(|host| Host::parse(host).ok());
    let is_local = match host {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost".to_owned())),
    };
    match url.query() {
        None if url.scheme() == "smtp" && !is_local => url.set_query(Some("tls=required")),
        Some("tls=none") if url.scheme() == "smtp" => url.set_query(None),
        None | Some("tls=required") => {}
        Some(_) => return Err("the only options are `?tls=required` and `?tls=none`"),
    }
    Ok(url)
}

async fn connect<'a>(url: &Url, pool: &'a OnceCell<Smtp>) -> Result<&'a Smtp, DeliveryError> {
    let build = async || {
        let builder =
            Smtp::from_url(url.as_str()).map_err(|error| DeliveryError::Down(error.to_string()))?;
        Ok(builder.pool_config(PoolConfig::new().max_size(Mailer::CONNECTIONS as u32)).build())
    };
    pool.get_or_try_init(build).await
}

async fn in_time<T>(
    exchange: impl Future<Output = Result<T, lettre::transport::smtp::Error>>,
) -> Result<T, DeliveryError> {
    let ended = tokio::time::timeout(TIMEOUT, exchange).await;
    ended
        .map_err(|_| DeliveryError::Down("the mail server did not answer in time".to_owned()))?
        .map_err(|error| {
            let why = format!("the mail server: {error}");
            match error.status().map(u16::from) {
                // The server is closing, or refuses Shukei itself, which is no fault of this letter.
                None | Some(421 | 454 | 530 | 534 | 535 | 538) => DeliveryError::Down(why),
                Some(500..) => DeliveryError::Rejected(why),
                Some(_) => DeliveryError::Deferred(why),
            }
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mail_to_another_host_needs_tls_unless_told_otherwise() {
        let query = |address| with_safe_tls(address).unwrap().query().map(str::to_owned);
        assert_eq!(
            query("smtp://user:secret@mail.example.com:587").as_deref(),
            Some("tls=required")
        );
        assert_eq!(query("smtp://mail.example.com:25?tls=none"), None);
        assert_eq!(query("smtp://127.0.0.1:1025"), None);
    }
}
