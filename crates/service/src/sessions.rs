//! Signing in to the console. The browser holds a token that stands for the key, never the key.

use std::time::Duration;

use serde::Serialize;
use shukei_db::sql;
use shukei_jobs::millis;
use shukei_model::Zone;

use crate::keys::{hash, random_secret};
use crate::{Caller, Result, Service};

pub const SESSION_TIME: Duration = Duration::from_hours(12);
/// A further sign-in ends the key's oldest.
const SESSIONS_PER_KEY: u32 = 100;

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct SessionView {
    pub key: i64,
    pub name: Option<String>,
    pub admin: bool,
    /// All that it covers, or null for an admin.
    pub accounts: Option<Vec<String>>,
    /// The project's.
    pub timezone: Zone,
    pub can_mail: bool,
}

impl Service {
    /// A new session's token.
    pub async fn sign_in(&self, key: &str) -> Result<(String, SessionView)> {
        let caller = self.authenticate(key).await?;
        let (token, key_hash, now) = (random_secret(), hash(key), self.clock.now());
        let add = sql("INSERT INTO sessions (hash, key_hash, expires_at) VALUES (?, ?, ?)");
        let add = add.bind(hash(&token)).bind(key_hash.as_str()).bind(millis(now + SESSION_TIME));
        let end_old = sql("DELETE FROM sessions WHERE expires_at <= coalesce((SELECT expires_at
            FROM sessions WHERE key_hash = ? ORDER BY expires_at DESC LIMIT 1 OFFSET ?), ?)
            AND key_hash = ?");
        let end_old =
            end_old.bind(key_hash.as_str()).bind(SESSIONS_PER_KEY).bind(millis(now)).bind(key_hash);
        let entry = self.entry(&caller, "key.signed_in", serde_json::json!({})).about(caller.owner);
        let signing_in = self.db.write(|tx| async move {
            tx.execute(add).await?;
            tx.execute(end_old).await?;
            tx.execute(entry).await
        });
        signing_in.await?;
        Ok((token, self.session(&caller).await?))
    }

    pub async fn authenticate_session(&self, token: &str) -> Result<Caller> {
        let of_session =
            "WHERE hash = (SELECT key_hash FROM sessions WHERE hash = ? AND expires_at > ?)";
        let key = crate::keys::select().then(of_session);
        self.holder_of(key.bind(hash(token)).bind(millis(self.clock.now()))).await
    }

    pub async fn sign_out(&self, token: &str) -> Result<()> {
        self.db.execute(sql("DELETE FROM sessions WHERE hash = ?").bind(hash(token))).await?;
        Ok(())
    }

    pub async fn session(&self, caller: &Caller) -> Result<SessionView> {
        let key = self.db.read_one(sql("SELECT name FROM keys WHERE id = ?").bind(caller.owner));
        let settings = self.settings();
        Ok(SessionView {
            key: caller.owner,
            name: key.await?.map(|row| row.get(0)).transpose()?.flatten(),
            admin: caller.is_admin(),
            accounts: caller.accounts_for(None)?,
            timezone: settings.project().timezone.clone(),
            can_mail: settings.mailer.is_some(),
        })
    }
}
