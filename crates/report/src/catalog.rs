use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use shukei_expr::{Dataset, Field};
use shukei_model::{ConfigError, Invalid, Project};

/// Who a report is for. To a customer, what is internal does not exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Operator,
    Customer,
}

impl Audience {
    pub fn sees(self, field: &Field) -> bool {
        self == Self::Operator || !field.internal
    }
}

type Compiled = OnceLock<Result<Arc<Dataset>, Invalid>>;

/// A project's datasets, each compiled when it is first needed.
pub struct Catalog {
    project: Project,
    /// Without comparisons, and with.
    compiled: HashMap<String, [Compiled; 2]>,
}

impl Catalog {
    pub fn new(project: Project) -> Self {
        Self {
            compiled: project
                .datasets
                .keys()
                .map(|name| (name.clone(), Default::default()))
                .collect(),
            project,
        }
    }

    pub fn project(&self) -> &Project {
        &self.project
    }

    /// Compiles every dataset, other than those whose tables a pipeline has yet to fill.
    pub fn check(&self) -> Result<(), ConfigError> {
        let mut names = self.project.datasets.keys().filter(|name| self.is_ready(name));
        names
            .try_for_each(|name| self.compile(name, false).map(drop))
            .map_err(|error| self.project.locate(error))
    }

    /// A dataset whose rows belong to no account is for the operator.
    pub fn names(&self, audience: Audience) -> impl Iterator<Item = &String> {
        self.project
            .datasets
            .keys()
            .filter(move |name| self.shows(name, audience) && self.is_ready(name))
    }

    fn is_ready(&self, name: &str) -> bool {
        !self.project.datasets[name]
            .all_tables()
            .any(|table| self.project.tables[table].is_unfilled())
    }

    fn shows(&self, name: &str, audience: Audience) -> bool {
        self.project.datasets.get(name).is_some_and(|dataset| {
            audience == Audience::Operator
                || (!dataset.internal && self.project.tables[&dataset.tables[0]].account.is_some())
        })
    }

    pub fn dataset(
        &self,
        name: &str,
        audience: Audience,
        comparing: bool,
    ) -> Result<Arc<Dataset>, Invalid> {
        if !self.shows(name, audience) {
            return Err(Invalid::unknown("dataset", "dataset", name, self.names(audience)));
        }
        self.compile(name, comparing).map_err(|error| match audience {
            Audience::Operator => Invalid::new("", self.project.locate(error).to_string()),
            Audience::Customer => {
                Invalid::new("dataset", "its definition has a fault, which the operator must mend")
            }
        })
    }

    /// The columns of a table that metrics aggregate, and that nothing groups or joins by.
    pub fn figures_of(&self, table: &shukei_model::Table) -> BTreeSet<String> {
        let (mut aggregated, mut identifying) = (BTreeSet::new(), BTreeSet::new());
        let using = self
            .project
            .datasets
            .iter()
            .filter(|(_, dataset)| dataset.tables.contains(&table.name));
        for dataset in using.filter_map(|(name, _)| self.compile(name, false).ok()) {
            let names = |row_expr: usize| {
                dataset.row_exprs[row_expr]
                    .roots
                    .iter()
                    .map(|&input| dataset.inputs[input].name.clone())
            };
            let adding = dataset.aggregates.iter().filter(|aggregate| !aggregate.call.distinct);
            aggregated.extend(
                adding
                    .flat_map(|aggregate| &aggregate.call.arguments)
                    .flat_map(|&argument| names(argument)),
            );
            identifying.extend(
                dataset.dimensions.values().flat_map(|dimension| names(dimension.row_expr)),
            );
        }
        aggregated.retain(|name| !identifying.contains(name) && !table.requires(name));
        aggregated
    }

    fn compile(&self, name: &str, comparing: bool) -> Result<Arc<Dataset>, Invalid> {
        let compile = || Dataset::compile(&self.project, name, comparing).map(Arc::new);
        self.compiled[name][usize::from(comparing)].get_or_init(compile).clone()
    }
}
