//! Mail and webhooks.

mod guard;
mod letter;
mod mailer;
mod webhook;

pub use letter::{Attachment, Letter, Preview};
pub use mailer::{Mailer, parse_address};
pub use webhook::{WebhookSender, hmac_sha256};

/// Split by what the sender should do next.
#[derive(Debug, Clone, thiserror::Error)]
pub enum DeliveryError {
    /// This message will never be taken.
    #[error("{0}")]
    Rejected(String),
    /// This message may be taken later.
    #[error("{0}")]
    Deferred(String),
    /// No message can be sent for now. The reason is for the operator.
    #[error("{0}")]
    Down(String),
}
