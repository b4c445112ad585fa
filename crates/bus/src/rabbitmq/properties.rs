//! A message's key and headers as AMQP properties, and back.

use jiff::Timestamp;
use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable};

use crate::{Message, Record};

const KEY: &str = "key";
/// AMQP's own timestamp has whole seconds.
const MILLISECOND: &str = "timestamp_in_ms";
const CONTENT_TYPE: &str = "content-type";
const PERSISTENT: u8 = 2;

pub(super) fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

pub(super) fn table<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    entries.into_iter().for_each(|(name, value)| _ = table.insert(name.into(), value));
    table
}

pub(super) fn properties_of(message: &Message) -> BasicProperties {
    let now = Timestamp::now();
    let mut headers = table([(MILLISECOND, AMQPValue::LongLongInt(now.as_millisecond()))]);
    let own = message.headers.iter().map(|(name, value)| (name.as_str(), value));
    for (name, value) in own.chain(message.key.iter().map(|key| (KEY, key))) {
        headers.insert(name.into(), text(value));
    }
    let properties = BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_timestamp(now.as_second() as u64)
        .with_headers(headers);
    match message.headers.get(CONTENT_TYPE).filter(|kind| kind.len() < 256) {
        Some(kind) => properties.with_content_type(kind.as_str().into()),
        None => properties,
    }
}

/// The broker's own headers, which start with `x-`, are left out.
pub(super) fn message_of(properties: &BasicProperties, body: Vec<u8>) -> Message {
    let mut message = Message::new(None, body);
    for (name, value) in properties.headers().iter().flat_map(FieldTable::inner) {
        if let Some(value) = value.as_long_string().filter(|_| !name.as_str().starts_with("x-")) {
            message.headers.insert(name.to_string(), value.to_string());
        }
    }
    Message { key: message.headers.remove(KEY), ..message }
}

pub(super) fn record_of(delivery: Delivery) -> Record {
    let properties = &delivery.properties;
    let number = |name: &str| properties.headers().as_ref()?.inner().get(name)?.as_long_long_int();
    let at = number(MILLISECOND)
        .or(properties.timestamp().map(|second| (second as i64).saturating_mul(1000)));
    Record {
        offset: number("x-stream-offset").unwrap_or_default().to_string(),
        at: at.and_then(|at| Timestamp::from_millisecond(at).ok()),
        message: message_of(properties, delivery.data),
    }
}
