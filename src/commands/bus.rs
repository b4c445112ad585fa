use std::io::{self, BufRead};

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};
use shukei_model::count;
use shukei_service::Publication;

use crate::api::{Api, escaped, with_query};
use crate::output::{Listing, print_body};

/// With the largest messages, a call's body is still within its limit.
const MESSAGES_AT_ONCE: usize = 500;

#[derive(clap::Subcommand)]
pub enum Bus {
    /// Publish messages, and wait for the broker to make them durable
    Publish {
        destination: String,
        /// [default: each line of standard input]
        #[arg(value_name = "BODY")]
        bodies: Vec<String>,
        /// Messages with one key stay in order
        #[arg(long, value_name = "KEY")]
        message_key: Option<String>,
    },
    /// Print messages as JSON Lines as they arrive
    Tail {
        destination: String,
        /// `first`, an offset, or a time such as 2026-10-01T06:00:00Z [default: the next message]
        #[arg(long, value_name = "START")]
        from: Option<String>,
        /// Take them as a member of this group, which then does not get them again
        #[arg(long, conflicts_with = "from")]
        group: Option<String>,
        /// Stop after this many
        #[arg(long, value_name = "N")]
        count: Option<usize>,
    },
    /// Print the messages that a destination has kept, or publish them again
    Replay {
        destination: String,
        /// `first`, an offset, or a time such as 2026-10-01T06:00:00Z
        #[arg(long, value_name = "START", default_value = "first")]
        from: String,
        /// Publish them here, as dead letters are once their fault is mended
        #[arg(long, value_name = "DESTINATION")]
        to: Option<String>,
    },
    /// Show how many messages a group has yet to get
    Lag {
        /// [default: Shukei's own]
        destination: Option<String>,
        #[arg(long, requires = "destination", default_value = "shukei")]
        group: String,
        #[command(flatten)]
        listing: Listing,
    },
}

impl Bus {
    pub async fn run(self, api: &Api) -> Result<()> {
        let at = |destination: &str, what| format!("/v1/bus/{}/{what}", escaped(destination));
        let print =
            async |path: String| print_body(api.send(Method::GET, &path, Vec::new()).await?).await;
        match self {
            Self::Publish { destination, bodies, message_key } => {
                let piped =
                    bodies.is_empty().then(|| io::stdin().lock().lines()).into_iter().flatten();
                let piped =
                    piped.filter(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty()));
                let (mut left, mut published) =
                    (bodies.into_iter().map(Ok).chain(piped).peekable(), 0);
                while left.peek().is_some() {
                    let bodies: Vec<_> =
                        left.by_ref().take(MESSAGES_AT_ONCE).collect::<Result<_, _>>()?;
                    published += bodies.len() as u64;
                    api.post(
                        &at(&destination, "messages"),
                        Publication { bodies, key: message_key.clone() },
                    )
                    .await?;
                }
                eprintln!("Published {}.", count(published, "message"));
            }
            Self::Tail { destination, from, group, count } => {
                if let Api::Here(service) = api {
                    super::serve::stop_on_signal(service, Default::default())?;
                }
                print(with_query(
                    &at(&destination, "tail"),
                    json!({"from": from, "group": group, "count": count}),
                ))
                .await?;
            }
            Self::Replay { destination, from, to: None } => {
                print(with_query(&at(&destination, "messages"), json!({"from": from}))).await?
            }
            Self::Replay { destination, from, to: Some(to) } => {
                let published: Value =
                    api.call(&at(&destination, "replay"), json!({"from": from, "to": to})).await?;
                eprintln!(
                    "Published {} to {to}.",
                    count(published["messages"].as_u64().unwrap_or(0), "message")
                );
            }
            Self::Lag { destination, group, listing } => {
                let path =
                    with_query("/v1/bus", json!({"destination": destination, "group": group}));
                listing
                    .print(api, &path, &["destination", "group", "lag", "previous_broker"])
                    .await?;
            }
        }
        Ok(())
    }
}
