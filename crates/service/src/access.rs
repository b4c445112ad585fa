//! Who is asking, and which accounts' rows they may see.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use shukei_model::{Accounts, ReportRequest, Zone};
use shukei_report::{Audience, Scope};

use crate::accounts::Directory;
use crate::{Result, ServiceError};

#[derive(Debug, Clone)]
pub struct Caller {
    /// The key's id, or 0 for the operator. What the caller makes belongs to it.
    pub(crate) owner: i64,
    /// `None` for an admin.
    pub(crate) customer: Option<Arc<Customer>>,
}

#[derive(Debug)]
pub(crate) struct Customer {
    /// Whose limits and turns its requests take: keys for one account share them.
    pub tenant: String,
    /// The key's accounts and their clients, as they stood when the caller was looked up.
    pub accounts: BTreeSet<String>,
}

impl Caller {
    /// Whoever has the project's folder.
    pub const OPERATOR: Caller = Caller { owner: 0, customer: None };

    pub fn is_admin(&self) -> bool {
        self.customer.is_none()
    }

    pub(crate) fn audience(&self) -> Audience {
        if self.is_admin() { Audience::Operator } else { Audience::Customer }
    }

    pub fn require_admin(&self) -> Result<()> {
        if self.is_admin() {
            Ok(())
        } else {
            Err(ServiceError::Forbidden("this needs an admin key".to_owned()))
        }
    }

    /// The owner that lists are limited to, if any.
    pub(crate) fn only_own(&self) -> Option<i64> {
        (!self.is_admin()).then_some(self.owner)
    }

    pub(crate) fn may_manage(&self, owner: i64) -> bool {
        self.is_admin() || self.owner == owner
    }

    /// `None` stands for every account.
    pub fn covers(&self, accounts: Option<&[String]>) -> bool {
        let Some(customer) = &self.customer else { return true };
        accounts.is_some_and(|accounts| {
            accounts.iter().all(|account| customer.accounts.contains(account))
        })
    }

    /// The accounts that a request means from this caller, sorted. `None` is every account.
    pub(crate) fn accounts_for(&self, asked: Option<&Accounts>) -> Result<Option<Vec<String>>> {
        let Some(Accounts::Only(asked)) = asked else {
            return Ok(self
                .customer
                .as_ref()
                .map(|customer| customer.accounts.iter().cloned().collect()));
        };
        if let Some(other) =
            asked.iter().find(|account| !self.covers(Some(std::slice::from_ref(account))))
        {
            return Err(ServiceError::Forbidden(format!(
                "this key does not cover the account {other:?}"
            )));
        }
        let mut accounts = asked.clone();
        accounts.sort_unstable();
        accounts.dedup();
        Ok(Some(accounts))
    }
}

/// The zone of some accounts' days when nothing else names one: theirs, or else the project's.
pub(crate) fn default_zone<'a>(
    accounts: Option<&[String]>,
    directory: &'a Directory,
    project: &'a Zone,
) -> Result<&'a Zone> {
    Ok(directory.zone_of(accounts.unwrap_or_default())?.unwrap_or(project))
}

/// Fixes a request's days, so that they do not depend on when a worker gets to it.
pub(crate) fn scope_at(
    request: &ReportRequest,
    accounts: Option<Vec<String>>,
    zone: &Zone,
    time: Timestamp,
    directory: &Directory,
) -> Scope {
    let zone = request.timezone.as_ref().unwrap_or(zone).clone();
    let agencies =
        accounts.iter().flatten().filter(|account| directory.is_agency(account)).cloned().collect();
    Scope { accounts, agencies, days: request.days_at(time, &zone), zone }
}
