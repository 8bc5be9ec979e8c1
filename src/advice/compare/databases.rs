//! One design on both databases, at each isolation level.

use locklab_models::clients::Isolation;
use locklab_models::servers::database::Dialect;
use locklab_models::settings::{DATABASE, FORCE_ISOLATION, ISOLATION, MYSQL_REPLICA, POOLER};
use locklab_sim::Faults;

use super::Comparing;
use crate::base::Error;
use crate::design::Design;

impl Design {
    /// One design for each row of a comparison.
    pub(super) fn rows_to_compare(&self, comparing: &Comparing<'_>) -> Result<Vec<Design>, Error> {
        if !comparing.databases {
            return self.with_each_strategy(&comparing.strategies);
        }
        let varied = [DATABASE.name, ISOLATION.name, FORCE_ISOLATION.name];
        if let Some(key) = varied.iter().find(|key| self.given.contains_key(**key)) {
            return Err(Error::new(format!(
                "--databases tries each database at each isolation level, so leave out {key}"
            )));
        }
        let mut designs: Vec<_> = comparing
            .strategies
            .iter()
            .map(|name| self.clone().strategy(name.trim()))
            .collect();
        if designs.is_empty() {
            designs.push(self.clone());
        }
        let mut rows = Vec::new();
        for (design, database) in designs
            .iter()
            .flat_map(|design| Dialect::ALL.map(|database| (design, database)))
        {
            let mut design = design.clone().set(DATABASE.name, database.name());
            let foreign = if database == Dialect::Mysql {
                POOLER.name
            } else {
                MYSQL_REPLICA.name
            };
            design.given.remove(foreign);
            design.defaults.remove(foreign);
            let built = Design {
                faults: Ok(Some(Faults::NONE)),
                ..design.clone()
            }
            .assemble(Faults::NONE)
            .map_err(|error| unsuited(error, database))?;
            match built
                .consulted
                .iter()
                .any(|key| key == FORCE_ISOLATION.name)
            {
                true => rows.extend(
                    Isolation::ALL
                        .map(|level| design.clone().set(FORCE_ISOLATION.name, level.name())),
                ),
                false => rows.push(design),
            }
        }
        Ok(rows)
    }

    /// As `postgresql, serializable`, or the name of its strategy.
    pub(super) fn row_name(&self, comparing: &Comparing<'_>) -> Option<String> {
        if !comparing.databases {
            return self.strategy_name().map(str::to_owned);
        }
        let strategy = self
            .strategy_name()
            .filter(|_| comparing.strategies.len() > 1);
        let level = self.given.get(FORCE_ISOLATION.name).map(String::as_str);
        Some(
            Vec::from_iter(
                strategy
                    .into_iter()
                    .chain([self.database().name()])
                    .chain(level),
            )
            .join(", "),
        )
    }
}

fn unsuited(error: Error, database: Dialect) -> Error {
    error.after(format!(
        "--databases needs a design that suits both, and on {database}"
    ))
}
