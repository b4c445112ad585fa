//! The broker's destinations, as an operator publishes to them and reads them.

use std::collections::BTreeMap;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use shukei_bus::{BusError, Delivery, Destination, Group, Message, Record, Start};
use shukei_model::Invalid;
use utoipa::ToSchema;

use crate::{Caller, Result, Service, ServiceError};

/// Published together, and so confirmed together.
const MESSAGES_AT_ONCE: usize = 1000;

pub type Messages = BoxStream<'static, Result<MessageView>>;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Publication {
    pub bodies: Vec<String>,
    /// Messages with one key stay in order.
    pub key: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct MessageView {
    pub offset: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub at: Option<Timestamp>,
    pub key: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// As JSON if it is that, and otherwise as text.
    pub body: serde_json::Value,
}

/// How many messages a group has yet to get.
#[derive(Debug, Serialize, ToSchema)]
pub struct LagView {
    pub destination: String,
    pub group: String,
    pub lag: u64,
    pub previous_broker: Option<u64>,
}

impl From<Message> for MessageView {
    fn from(Message { key, headers, body }: Message) -> Self {
        let text = |_| String::from_utf8_lossy(&body).into();
        let body = serde_json::from_slice(&body).unwrap_or_else(text);
        Self { offset: None, at: None, key, headers, body }
    }
}

impl From<Record> for MessageView {
    fn from(Record { offset, at, message }: Record) -> Self {
        Self { offset: Some(offset), at, ..message.into() }
    }
}

fn refused(error: BusError) -> ServiceError {
    ServiceError::from(error).of_input()
}

/// `first`, a time, or else an offset.
fn start(text: &str) -> Start {
    match text.parse() {
        Ok(time) => Start::Time(time),
        Err(_) if text == "first" => Start::First,
        Err(_) => Start::Offset(text.to_owned()),
    }
}

fn destination_for(caller: &Caller, name: &str) -> Result<Destination> {
    caller.require_admin()?;
    Destination::new(name).map_err(refused)
}

impl Service {
    /// The groups that Shukei's own processes form.
    fn own_groups(&self) -> Result<Vec<Group>> {
        let lanes = self.lanes().into_iter().filter(|_| !self.bus.is_embedded());
        let workers = lanes.map(|lane| Ok(shukei_jobs::workers_of(lane.name)?));
        self.inboxes().into_iter().map(Ok).chain(workers).collect()
    }

    /// Those of them that other services publish to.
    fn inboxes(&self) -> Vec<Group> {
        let settings = self.settings();
        let events = settings.project().tables.values();
        let events = events.filter_map(|table| crate::streams::group_of(table)?.ok());
        std::iter::once(crate::events::requests_group()).chain(events).collect()
    }

    /// A broker may keep a message only for the groups that it knows, so this comes before a
    /// server says that it is ready.
    pub async fn declare_inboxes(&self) -> Result<()> {
        for group in self.inboxes() {
            self.bus.declare(&group).await?;
        }
        Ok(())
    }

    /// A group's members must agree on its kind.
    fn group_named(&self, destination: &Destination, name: &str) -> Result<Group> {
        let is_it = |own: &Group| own.destination.name() == destination.name() && own.name == name;
        let own = self.own_groups()?.into_iter().find(is_it);
        own.map_or_else(|| destination.group(name).map_err(refused), Ok)
    }

    async fn publish(&self, destination: &Destination, messages: &[Message]) -> Result<u64> {
        for own in self.inboxes().iter().filter(|own| own.destination == *destination) {
            self.bus.declare(own).await?;
        }
        for some in messages.chunks(MESSAGES_AT_ONCE) {
            self.bus.publish(destination, some).await.map_err(refused)?;
        }
        Ok(messages.len() as u64)
    }

    /// Says how many there were, once they are durable.
    pub async fn publish_messages(
        &self,
        caller: &Caller,
        destination: &str,
        Publication { bodies, key }: Publication,
    ) -> Result<u64> {
        let messages: Vec<_> =
            bodies.into_iter().map(|body| Message::new(key.clone(), body)).collect();
        self.publish(&destination_for(caller, destination)?, &messages).await
    }

    /// Those that the destination has kept, up to now.
    pub async fn kept_messages(&self, caller: &Caller, name: &str, from: &str) -> Result<Messages> {
        let records = self.bus.replay(&destination_for(caller, name)?, start(from)).await;
        Ok(records.map_err(refused)?.map_ok(MessageView::from).err_into().boxed())
    }

    /// Publishes those to another destination, and says how many there were.
    pub async fn republish(
        &self,
        caller: &Caller,
        name: &str,
        from: &str,
        to: &str,
    ) -> Result<u64> {
        let (source, to) = (destination_for(caller, name)?, destination_for(caller, to)?);
        let records = self.bus.replay(&source, start(from)).await.map_err(refused)?;
        let (mut pages, mut published) = (records.chunks(MESSAGES_AT_ONCE), 0);
        while let Some(page) = pages.next().await {
            let messages = page.into_iter().map(|record| Ok(record?.message));
            published += self.publish(&to, &messages.collect::<Result<Vec<_>>>()?).await?;
        }
        Ok(published)
    }

    /// Up to `count` messages as they arrive, until the service stops. As a member of `group`, each
    /// is acknowledged when the one after it is asked for.
    pub async fn tail(
        &self,
        caller: &Caller,
        name: &str,
        (from, group): (Option<&str>, Option<&str>),
        count: usize,
    ) -> Result<Messages> {
        let (destination, stopping) = (destination_for(caller, name)?, self.stopping.clone());
        let Some(group) = group else {
            let records = self.bus.tail(&destination, from.map_or(Start::Next, start)).await;
            let records =
                records.map_err(refused)?.take(count).take_until(stopping.cancelled_owned());
            return Ok(records.map_ok(MessageView::from).err_into().boxed());
        };
        if from.is_some() {
            return Err(Invalid::new("from", "a group goes on from where it has got to").into());
        }
        let member = self.bus.subscribe(self.group_named(&destination, group)?);
        let start = (member, None::<Delivery>, count, stopping);
        let messages =
            futures::stream::unfold(start, |(mut member, last, left, stopping)| async move {
                last.into_iter().for_each(Delivery::ack);
                let next = match left {
                    0 => None,
                    _ => stopping.run_until_cancelled(member.next_message()).await,
                };
                let Some(next) = next else {
                    member.close().await;
                    return None;
                };
                Some((Ok(next.message.clone().into()), (member, Some(next), left - 1, stopping)))
            });
        Ok(messages.boxed())
    }

    /// Of a destination's group, or else of Shukei's own groups.
    pub async fn lags(&self, caller: &Caller, of: Option<(&str, &str)>) -> Result<Vec<LagView>> {
        caller.require_admin()?;
        let groups = match of {
            Some((name, group)) => vec![self.group_named(&destination_for(caller, name)?, group)?],
            None => self.own_groups()?,
        };
        let mut views = Vec::new();
        for group in groups {
            let (lag, previous_broker) = self.bus.lag(&group).await?;
            let destination = group.destination.name().to_owned();
            views.push(LagView { destination, group: group.name, lag, previous_broker });
        }
        Ok(views)
    }
}
