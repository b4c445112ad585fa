//! Takes requests for reports off the broker.

use std::time::Duration;

use serde::Deserialize;
use sha2::{Digest, Sha256};
use shukei_bus::Delivery;
use shukei_model::{Invalid, ReportRequest, Scalar, from_json, limits};
use tokio::task::JoinSet;

use super::{Origin, requests_group};
use crate::reports::Via;
use crate::{Caller, Result, Service, ServiceError};

const TYPE: &str = "shukei.report.requested";
const AFTER_FAILURE: Duration = Duration::from_secs(2);

/// Other attributes are the sender's own business.
#[derive(Deserialize)]
struct Request {
    #[serde(rename = "type")]
    kind: String,
    /// The id of the key that is to own the report, and whose access it has.
    keyid: Option<Scalar>,
    data: ReportRequest,
}

impl Service {
    /// Returns once the service is stopped. Requests are taken side by side, so they share commits.
    pub(crate) async fn take_requests(&self) {
        let (mut consumer, mut taking) = (self.bus.subscribe(requests_group()), JoinSet::new());
        while let Some(delivery) = self.stopping.run_until_cancelled(consumer.next_message()).await
        {
            while taking.try_join_next().is_some() {}
            taking.spawn(self.clone().take(delivery));
        }
        taking.join_all().await;
        consumer.close().await;
    }

    /// A request that is dropped unacknowledged comes again, and then finds its earlier report.
    async fn take(self, delivery: Delivery) {
        let origin = from_json::<Origin>(&delivery.message.body).and_then(|origin| {
            let fits = |text: &String| (1..=limits::NAME_BYTES).contains(&text.len());
            let why = || {
                Invalid::new("", format!("`source` and `id` are 1 to {} bytes", limits::NAME_BYTES))
            };
            Some(origin).filter(|origin| fits(&origin.source) && fits(&origin.id)).ok_or_else(why)
        });
        let origin = match origin {
            Ok(origin) => origin,
            Err(why) => {
                return drop(delivery.dead_letter(&format!("it is not a CloudEvent: {why}")).await);
            }
        };
        let why = loop {
            let pause = match self.submit_event(&origin, &delivery.message.body).await {
                Ok(()) => return delivery.ack(),
                Err(ServiceError::TooMany { retry_after, .. }) => retry_after,
                Err(error @ ServiceError::Unavailable(_)) => {
                    tracing::error!(%error, "a request from the broker will be tried again");
                    AFTER_FAILURE
                }
                Err(refusal) => break refusal.to_string(),
            };
            if self.stopping.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
                return;
            }
        };
        let names = (format!("refused.{}", digest(&origin)), origin.id.clone());
        let data = serde_json::json!({"request": origin, "error": why});
        if self
            .publish_events(&[self.event("refused", names, self.clock.now(), data)])
            .await
            .is_ok()
        {
            let _ = delivery.dead_letter(&why).await;
        }
    }

    async fn submit_event(&self, origin: &Origin, event: &[u8]) -> Result<()> {
        let request: Request = from_json(event)?;
        if request.kind != TYPE {
            return Err(Invalid::new("type", format!("expected `{TYPE}`")).into());
        }
        // No key comes with the event, so it must not be a way to get rows out.
        if request.data.deliver.is_some() {
            return Err(Invalid::new(
                "data.deliver",
                "a request through the broker is answered by an event alone",
            )
            .into());
        }
        let caller = match request.keyid {
            None => Caller::OPERATOR,
            Some(Scalar(id)) => {
                let mut callers = self.callers(id.parse().into_iter()).await?;
                let caller = id.parse().ok().and_then(|id: i64| callers.remove(&id));
                caller.ok_or_else(|| Invalid::new("keyid", "it is not the id of a key in use"))?
            }
        };
        let once_key = format!("event {}", digest(origin));
        self.order(&caller, request.data, Some(once_key), Via::Broker(origin.clone()))
            .await
            .map(drop)
    }
}

fn digest(origin: &Origin) -> String {
    Sha256::digest(crate::to_json(origin))[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
