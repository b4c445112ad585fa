use std::io::{self, BufRead, Write};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use shukei_bus::{Destination, Group, Message, Record, Start};
use shukei_service::{Page, Service};

use super::OPERATOR;
use crate::output::{Listing, count};

/// Published together, and so confirmed together.
const MESSAGES_AT_ONCE: usize = 1000;

#[derive(clap::Subcommand)]
pub enum Bus {
    /// Publish messages, and wait for the broker to make them durable
    Publish {
        #[arg(value_parser = Destination::new)]
        destination: Destination,
        /// [default: each line of standard input]
        #[arg(value_name = "BODY")]
        bodies: Vec<String>,
        /// Messages with one key stay in order
        #[arg(long)]
        key: Option<String>,
    },
    /// Print messages as JSON Lines as they arrive
    Tail {
        #[arg(value_parser = Destination::new)]
        destination: Destination,
        /// `first`, an offset, or a time such as 2026-10-01T06:00:00Z [default: the next message]
        #[arg(long, value_name = "START", value_parser = start)]
        from: Option<Start>,
        /// Take them as a member of this group, which then does not get them again
        #[arg(long, conflicts_with = "from")]
        group: Option<String>,
        /// Stop after this many
        #[arg(long, value_name = "N")]
        count: Option<usize>,
    },
    /// Print the messages that a destination has kept, or publish them again
    Replay {
        #[arg(value_parser = Destination::new)]
        destination: Destination,
        /// `first`, an offset, or a time such as 2026-10-01T06:00:00Z
        #[arg(long, value_name = "START", value_parser = start, default_value = "first")]
        from: Start,
        /// Publish them here, as dead letters are once their fault is mended
        #[arg(long, value_name = "DESTINATION", value_parser = Destination::new)]
        to: Option<Destination>,
    },
    /// Show how many messages a group has yet to get
    Lag {
        /// [default: Shukei's own]
        #[arg(value_parser = Destination::new)]
        destination: Option<Destination>,
        #[arg(long, requires = "destination", default_value = "shukei")]
        group: String,
        #[command(flatten)]
        listing: Listing,
    },
}

fn start(text: &str) -> Result<Start, std::convert::Infallible> {
    Ok(match text.parse() {
        Ok(time) => Start::Time(time),
        Err(_) if text == "first" => Start::First,
        Err(_) => Start::Offset(text.to_owned()),
    })
}

/// A body that is JSON is shown as that, and any other as text.
fn print(message: &Message, place: Option<&Record>) -> io::Result<()> {
    let body = serde_json::from_slice(&message.body)
        .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(&message.body)));
    let (offset, at) = (place.map(|record| &record.offset), place.and_then(|record| record.at));
    let line = json!({"offset": offset, "at": at, "key": message.key, "headers": message.headers, "body": body});
    writeln!(io::stdout(), "{line}")
}

impl Bus {
    pub async fn run(self, service: &Service) -> Result<()> {
        let bus = service.bus(OPERATOR)?;
        let own_groups = service.own_groups()?;
        // A group's members must agree on its kind.
        let group_of = |destination: &Destination, name: &str| -> Result<Group> {
            let own = own_groups
                .iter()
                .find(|own| own.destination.name() == destination.name() && own.name == name);
            Ok(own.cloned().map_or_else(|| destination.group(name), Ok)?)
        };
        let publish =
            async |destination: &Destination,
                   messages: &mut dyn Iterator<Item = Result<Message>>| {
                if let Some(own) = own_groups.iter().find(|own| own.destination == *destination) {
                    bus.declare(own).await?;
                }
                let mut published = 0;
                loop {
                    let some = messages.take(MESSAGES_AT_ONCE).collect::<Result<Vec<_>>>()?;
                    if some.is_empty() {
                        return anyhow::Ok(published);
                    }
                    bus.publish(destination, &some).await?;
                    published += some.len() as u64;
                }
            };
        match self {
            Self::Publish { destination, bodies, key } => {
                let piped =
                    bodies.is_empty().then(|| io::stdin().lock().lines()).into_iter().flatten();
                let piped =
                    piped.filter(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty()));
                let mut messages = bodies
                    .into_iter()
                    .map(Ok)
                    .chain(piped)
                    .map(|body| Ok(Message::new(key.clone(), body?)));
                eprintln!(
                    "Published {}.",
                    count(publish(&destination, &mut messages).await?, "message")
                );
            }
            Self::Tail { destination, group: Some(group), count, .. } => {
                super::serve::stop_on_signal(service, Default::default())?;
                let mut consumer = bus.subscribe(group_of(&destination, &group)?);
                for _ in 0..count.unwrap_or(usize::MAX) {
                    let Some(delivery) =
                        service.stopping().run_until_cancelled(consumer.next_message()).await
                    else {
                        break;
                    };
                    print(&delivery.message, None)?;
                    delivery.ack();
                }
                consumer.close().await;
            }
            Self::Tail { destination, from, count, .. } => {
                let records = bus.tail(&destination, from.unwrap_or(Start::Next)).await?;
                let mut records = records.take(count.unwrap_or(usize::MAX));
                while let Some(record) = records.try_next().await? {
                    print(&record.message, Some(&record))?;
                }
            }
            Self::Replay { destination, from, to } => {
                let (mut pages, mut published) =
                    (bus.replay(&destination, from).await?.chunks(MESSAGES_AT_ONCE), 0);
                while let Some(page) = pages.next().await {
                    match &to {
                        Some(to) => {
                            published +=
                                publish(to, &mut page.into_iter().map(|record| Ok(record?.message)))
                                    .await?
                        }
                        None => page.into_iter().try_for_each(|record| {
                            record
                                .map_err(anyhow::Error::from)
                                .and_then(|record| Ok(print(&record.message, Some(&record))?))
                        })?,
                    }
                }
                to.inspect(|to| {
                    eprintln!("Published {} to {}.", count(published, "message"), to.name())
                });
            }
            Self::Lag { destination, group, listing } => {
                let named =
                    destination.map(|destination| group_of(&destination, &group)).transpose()?;
                let groups = named.map_or(own_groups.clone(), |group| vec![group]);
                let lags = async |_: &_| {
                    let mut items = Vec::new();
                    for group in &groups {
                        let (lag, previous) = bus.lag(group).await?;
                        let destination = group.destination.name();
                        items.push(json!({"destination": destination, "group": group.name, "lag": lag, "previous_broker": previous}));
                    }
                    Ok(Page { items, next: None })
                };
                listing.print(&["destination", "group", "lag", "previous_broker"], lags).await?;
            }
        }
        Ok(())
    }
}
