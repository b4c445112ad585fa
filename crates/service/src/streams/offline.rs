//! Streams over files or a script, which deliver nothing.

use std::sync::Arc;

use shukei_stream::{Flow, Plan};

use crate::{Caller, Result, Service};

impl Service {
    /// A stream with no state, and with its lookup tables as they stand. This blocks.
    pub fn new_flow(&self, caller: &Caller, name: &str) -> Result<(Arc<Plan>, Flow)> {
        caller.require_admin()?;
        let plan = self.stream_plan(name)?;
        let mut flow = Flow::new(plan.clone());
        self.refresh_lookups(&plan, &mut flow, &mut Vec::new()).map(|()| (plan, flow))
    }
}
