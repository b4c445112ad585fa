use std::time::Duration;

use anyhow::{Result, anyhow};
use shukei_model::from_word;
use shukei_service::{Role, Service};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
pub struct Serve {
    /// [default: 0.0.0.0:$PORT if a platform has set PORT, else 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// After SIGTERM, go on answering for this long while /readyz tells a load balancer to turn away
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    linger: Duration,
    /// What this process does. Without `api` it opens no port
    #[arg(long, value_delimiter = ',', value_parser = from_word::<Role>, default_value = "api,scheduler,worker,stream")]
    roles: Vec<Role>,
}

fn duration(text: &str) -> serde_json::Result<Duration> {
    shukei_model::duration(serde_json::Value::from(text))
}

/// The first SIGTERM or Ctrl-C lets the work in hand finish, and a second does not wait for it.
pub fn stop_on_signal(service: &Service, linger: Duration) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let service = service.clone();
    tokio::spawn(async move {
        let mut told =
            async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        told().await;
        tracing::info!("stopping once the work in hand is done");
        service.prepare_to_stop();
        if tokio::time::timeout(linger, told()).await.is_err() {
            service.stopping().cancel();
            told().await;
        }
        std::process::exit(1);
    });
    Ok(())
}

impl Serve {
    pub fn everything(listen: String) -> Self {
        let roles = vec![Role::Api, Role::Scheduler, Role::Worker, Role::Stream];
        Self { listen: Some(listen), linger: Duration::ZERO, roles }
    }
    pub async fn run(self, service: Service) -> Result<()> {
        stop_on_signal(&service, self.linger)?;
        service.check_datasets().await?;
        // A broker that is down does not keep the API from starting. Consumers keep trying.
        if self.roles.iter().any(|role| matches!(role, Role::Api | Role::Stream)) {
            let _ = tokio::time::timeout(Duration::from_secs(20), service.declare_inboxes()).await;
        }
        let api = async {
            if !self.roles.contains(&Role::Api) {
                tracing::info!(roles = ?self.roles, "started");
                return Ok(());
            }
            let platform = std::env::var("PORT")
                .ok()
                .filter(|port| !port.is_empty())
                .map(|port| format!("0.0.0.0:{port}"));
            let address = self.listen.clone().or(platform).unwrap_or("127.0.0.1:8080".to_owned());
            let listener = TcpListener::bind(&address)
                .await
                .map_err(|error| anyhow!("cannot listen on {address}: {error}"))?;
            tracing::info!(url = format!("http://{}", listener.local_addr()?), roles = ?self.roles, "listening");
            if !service.has_keys().await? {
                tracing::warn!(
                    "there is no key yet: run `shukei keys create --admin` in this project, and send what it prints as `Authorization: Bearer KEY`"
                );
            }
            Ok::<_, anyhow::Error>(shukei_server::serve(service.clone(), listener).await?)
        };
        tokio::try_join!(api, async { Ok(service.run(&self.roles).await?) }).map(drop)
    }
}
