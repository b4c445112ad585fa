//! API keys, which are stored only as hashes, and the secrets that follow from them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use shukei_db::{Row, Sql, sql};
use shukei_jobs::{millis, time_of};
use shukei_model::{Invalid, Scalar, limits};
use utoipa::ToSchema;

use crate::access::Customer;
use crate::accounts::Directory;
use crate::{Caller, Page, Paging, Result, Service, ServiceError, to_json};

#[derive(Debug, Clone, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct KeyRequest {
    pub name: Option<String>,
    pub admin: bool,
    /// An agency's id covers its clients too.
    pub accounts: Vec<Scalar>,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct KeyView {
    pub id: i64,
    pub name: Option<String>,
    pub admin: bool,
    pub accounts: Option<Vec<String>>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub revoked_at: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NewKey {
    pub id: i64,
    /// It is shown this once.
    pub key: String,
}

pub(crate) fn select() -> Sql {
    sql("SELECT id, name, accounts, created_at, revoked_at FROM keys")
}

fn view(row: &Row) -> Result<KeyView> {
    let accounts: Option<Vec<String>> =
        row.get::<Option<String>>(2)?.map(|list| serde_json::from_str(&list)).transpose()?;
    let (created_at, revoked_at) = (time_of(row.get(3)?), row.get::<Option<i64>>(4)?.map(time_of));
    Ok(KeyView {
        id: row.get(0)?,
        name: row.get(1)?,
        admin: accounts.is_none(),
        accounts,
        created_at,
        revoked_at,
    })
}

fn caller(key: KeyView, directory: &Directory) -> Caller {
    let customer = key.accounts.map(|accounts| {
        let tenant = format!("account {}", accounts.iter().min().map_or("", String::as_str));
        Arc::new(Customer { tenant, accounts: directory.with_clients(&accounts) })
    });
    Caller { owner: key.id, customer }
}

/// 256 random bits, which need no slow hash to be safe from guessing.
pub(crate) fn random_secret() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())
}

fn new_key() -> (String, String) {
    let key = format!("shk_{}", random_secret());
    (hash(&key), key)
}

pub(crate) fn hash(key: &str) -> String {
    BASE64_STANDARD.encode(Sha256::digest(key))
}

impl Service {
    /// The caller that holds `key`, with this request counted against its rate.
    pub async fn authenticate(&self, key: &str) -> Result<Caller> {
        self.holder_of(select().then("WHERE hash = ?").bind(hash(key))).await
    }

    pub(crate) async fn holder_of(&self, key: Sql) -> Result<Caller> {
        let found = self.db.read_one(key.then("AND revoked_at IS NULL")).await?;
        let key = view(&found.ok_or(ServiceError::Unauthenticated)?)?;
        let caller = if key.admin {
            caller(key, &Directory::default())
        } else {
            caller(key, &*self.directory().await?)
        };
        self.count_request(&caller)?;
        Ok(caller)
    }

    /// Each of `owners` with the access that it has now. One whose key is revoked is left out.
    pub(crate) async fn callers(
        &self,
        owners: impl Iterator<Item = i64>,
    ) -> Result<HashMap<i64, Caller>> {
        let keys: BTreeSet<i64> = owners.filter(|&owner| owner != Caller::OPERATOR.owner).collect();
        let mut callers = HashMap::from([(Caller::OPERATOR.owner, Caller::OPERATOR)]);
        if !keys.is_empty() {
            let directory = self.directory().await?;
            for row in self
                .db
                .read(select().then("WHERE revoked_at IS NULL AND id IN (?*)").bind_list(keys))
                .await?
            {
                callers.insert(row.get(0)?, caller(view(&row)?, &directory));
            }
        }
        Ok(callers)
    }

    pub async fn has_keys(&self) -> Result<bool> {
        Ok(self.db.read_one(select().then("WHERE revoked_at IS NULL LIMIT 1")).await?.is_some())
    }

    pub async fn create_key(&self, caller: &Caller, request: KeyRequest) -> Result<NewKey> {
        caller.require_admin()?;
        let accounts: Vec<String> = request.accounts.into_iter().map(|account| account.0).collect();
        if request.admin != accounts.is_empty() {
            return Err(Invalid::new(
                "accounts",
                "a key is for an admin or for some accounts, one or the other",
            )
            .into());
        }
        if accounts.len() > limits::ACCOUNTS
            || accounts.iter().any(|account| account.trim().is_empty())
        {
            return Err(Invalid::new(
                "accounts",
                format!("name up to {} accounts, none of them empty", limits::ACCOUNTS),
            )
            .into());
        }
        if request.name.as_ref().is_some_and(|name| name.len() > limits::NAME_BYTES) {
            return Err(Invalid::new(
                "name",
                format!("a name is at most {} bytes", limits::NAME_BYTES),
            )
            .into());
        }
        let (hash, key) = new_key();
        let accounts = (!request.admin).then_some(accounts);
        let insert = sql(
            "INSERT INTO keys (webhook_salt, hash, name, accounts, created_at) VALUES (?, ?, ?, ?, ?) RETURNING id",
        );
        let insert = insert
            .bind(random_secret())
            .bind(hash)
            .bind(request.name)
            .bind(accounts.as_ref().map(to_json))
            .bind(millis(self.clock.now()));
        let entry = self.entry(caller, "key.created", serde_json::json!({"accounts": accounts}));
        let id = self.db.write(|tx| async move {
            let id = tx.number(insert).await?;
            tx.execute(entry.about(id)).await.map(|_| id)
        });
        Ok(NewKey { id: id.await?, key })
    }

    /// Gives a key a new secret. It keeps its id, and so its schedules, reports and links.
    pub async fn rotate_key(&self, caller: &Caller, id: i64) -> Result<NewKey> {
        let (hash, key) = new_key();
        self.change_key(caller, id, "key.rotated", sql("UPDATE keys SET hash = ?").bind(hash))
            .await?;
        Ok(NewKey { id, key })
    }

    /// Stops a key, and with it its schedules, deliveries and links.
    pub async fn revoke_key(&self, caller: &Caller, id: i64) -> Result<()> {
        self.change_key(
            caller,
            id,
            "key.revoked",
            sql("UPDATE keys SET revoked_at = ?").bind(millis(self.clock.now())),
        )
        .await
    }

    async fn change_key(
        &self,
        caller: &Caller,
        id: i64,
        action: &'static str,
        update: Sql,
    ) -> Result<()> {
        let update = update.then("WHERE id = ? AND revoked_at IS NULL").bind(id);
        let changed = caller.may_manage(id)
            && self
                .audited(update, self.entry(caller, action, serde_json::json!({})).about(id))
                .await?;
        if changed { Ok(()) } else { Err(ServiceError::NotFound(format!("key {id} in use"))) }
    }

    pub async fn list_keys(&self, caller: &Caller, paging: &Paging) -> Result<Page<KeyView>> {
        let (before, limit) = paging.bounds()?;
        let list = select()
            .then("WHERE true")
            .then_some("AND id = ?", caller.only_own())
            .then_some("AND id < ?", before);
        let keys = self.db.read(list.then("ORDER BY id DESC LIMIT ?").bind(limit)).await?;
        Ok(paging.page(keys.iter().map(view).collect::<Result<_>>()?, |key| key.id))
    }

    /// What the webhooks of a key's reports are signed with, or with no `id` the caller's own.
    pub async fn webhook_secret(&self, caller: &Caller, id: Option<i64>) -> Result<String> {
        let owner = id.unwrap_or(caller.owner);
        if !caller.may_manage(owner)
            || !self.callers([owner].into_iter()).await?.contains_key(&owner)
        {
            return Err(ServiceError::NotFound(format!("key {owner} in use")));
        }
        Ok(format!("whsec_{}", BASE64_STANDARD.encode(self.webhook_key(owner).await?)))
    }

    pub(crate) async fn webhook_key(&self, owner: i64) -> Result<[u8; 32]> {
        let salt =
            self.db.read_one(sql("SELECT webhook_salt FROM keys WHERE id = ?").bind(owner)).await?;
        let salt: String = salt.map(|row| row.get(0)).transpose()?.unwrap_or_default();
        self.sign(&format!("webhook {owner}{salt}")).await
    }

    /// Signs with the deployment's own secret, which is made when it is first needed.
    pub(crate) async fn sign(&self, message: &str) -> Result<[u8; 32]> {
        let create = || {
            sql(
                "INSERT INTO secrets (name, value) VALUES ('signing', ?) ON CONFLICT (name) DO UPDATE SET name = 'signing' RETURNING value",
            )
        };
        let secret = self.secret.get_or_try_init(|| {
            self.db.write(move |tx| async move {
                tx.rows(create().bind(random_secret())).await?[0].get(0)
            })
        });
        Ok(shukei_deliver::hmac_sha256(secret.await?.as_bytes(), message.as_bytes()))
    }
}
