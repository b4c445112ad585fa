use anyhow::{Result, anyhow};
use shukei_model::from_word;
use shukei_service::{Role, Service};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
pub struct Serve {
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: String,
    /// What this process does. Without `api` it opens no port
    #[arg(long, value_delimiter = ',', value_parser = from_word::<Role>, default_value = "api,scheduler,worker")]
    roles: Vec<Role>,
}

/// The first SIGTERM or Ctrl-C lets the work in hand finish, and a second does not wait for it.
pub fn stop_on_signal(service: &Service) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stopping = service.stopping().clone();
    tokio::spawn(async move {
        let mut told =
            async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        told().await;
        tracing::info!("stopping once the work in hand is done");
        stopping.cancel();
        told().await;
        std::process::exit(1);
    });
    Ok(())
}

impl Serve {
    pub async fn run(self, service: Service) -> Result<()> {
        stop_on_signal(&service)?;
        service.check_datasets().await?;
        let api = async {
            if !self.roles.contains(&Role::Api) {
                tracing::info!(roles = ?self.roles, "started");
                return Ok(());
            }
            let listener = TcpListener::bind(&self.listen)
                .await
                .map_err(|error| anyhow!("cannot listen on {}: {error}", self.listen))?;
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
