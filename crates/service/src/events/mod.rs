//! How other services join in through the broker: CloudEvents that ask for reports, and
//! CloudEvents that tell of finished ones.

mod finished;
mod requests;

pub(crate) use finished::{Herald, LANE, follow_up};
use serde::{Deserialize, Serialize};
use shukei_bus::{Bus, Destination, Group, Message};

use crate::{Caller, Result, Service};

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
    pub fn bus(&self, caller: &Caller) -> Result<&Bus> {
        caller.require_admin().map(|()| &self.bus)
    }

    /// The groups that Shukei's own processes form.
    pub fn own_groups(&self) -> Result<Vec<Group>> {
        let lanes = self.lanes().into_iter().filter(|_| !self.bus.is_embedded());
        let workers = lanes.map(|lane| Ok(shukei_jobs::workers_of(lane.name)?));
        std::iter::once(Ok(requests_group())).chain(workers).collect()
    }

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
