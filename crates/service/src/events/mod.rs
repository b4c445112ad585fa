//! How other services join in through the broker: CloudEvents that ask for reports, and
//! CloudEvents that tell of finished ones.

mod finished;
mod requests;

pub(crate) use finished::{Herald, LANE, follow_up};
use serde::{Deserialize, Serialize};
use shukei_bus::{Destination, Group, Message};

use crate::{Result, Service};

const REQUESTS: &str = "shukei.requests";
const REPORTS: &str = "shukei.reports";

/// The event that asked for a report. The two members are unique together.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub source: String,
    pub id: String,
}

pub(crate) fn requests_group() -> Group {
    let group = Destination::new(REQUESTS).and_then(|requests| requests.group("shukei"));
    Group { is_ordered: false, ..group.expect("the names are plain") }
}

impl Service {
    /// A CloudEvent in structured mode, keyed by its subject.
    fn event(
        &self,
        kind: &str,
        (id, subject): (String, String),
        time: jiff::Timestamp,
        data: serde_json::Value,
    ) -> Message {
        let settings = self.settings();
        let event = serde_json::json!({
            "specversion": "1.0",
            "type": format!("shukei.report.{kind}"),
            "source": settings.project().services.url.as_deref().unwrap_or("/shukei"),
            "id": id,
            "subject": subject,
            "time": time,
            "datacontenttype": "application/json",
            "data": data,
        });
        let headers = [("content-type".to_owned(), "application/cloudevents+json".to_owned())];
        Message { headers: headers.into(), ..Message::new(Some(subject), event.to_string()) }
    }

    async fn publish_events(&self, events: &[Message]) -> Result<()> {
        Ok(self.bus.publish(&Destination::new(REPORTS)?, events).await?)
    }
}
