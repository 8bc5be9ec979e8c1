//! The state of the servers and the pools at a beat, for a person who steps through a story.

use locklab_sim::{NodeId, RequestId, Setup, View};
use serde::Serialize;

use super::standing::Standing;

/// One panel for each server, and for each process whose pool is in use.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Frame(pub Vec<Panel>);

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Panel {
    pub node: String,
    /// Headings, each with its lines.
    pub sections: Vec<(String, Vec<String>)>,
}

impl Panel {
    fn new(node: String, lines: impl Iterator<Item = (String, String)>) -> Panel {
        let mut sections: Vec<(String, Vec<String>)> = Vec::new();
        for (heading, line) in lines {
            match sections.iter_mut().find(|(known, _)| *known == heading) {
                Some((_, lines)) => lines.push(line),
                None => sections.push((heading, vec![line])),
            }
        }
        Panel { node, sections }
    }

    pub(super) fn of_server(server: NodeId, view: &dyn View, setup: &Setup) -> Panel {
        let exhibits = view.show(server).into_iter();
        Panel::new(
            setup.name(server),
            exhibits.map(|shown| (shown.heading, shown.line)),
        )
    }
}

impl Frame {
    pub(super) fn shoot(view: &dyn View, standing: &Standing, setup: &Setup) -> Frame {
        let servers = setup.nodes().filter(|node| setup.is_server(*node));
        let mut panels: Vec<_> = servers
            .map(|server| Panel::of_server(server, view, setup))
            .collect();
        let name =
            |by: &Option<RequestId>| by.map_or("a background job".to_owned(), |by| by.to_string());
        for (node, pool) in &standing.pools {
            let mut borrowers = pool.borrowers.clone();
            borrowers.sort();
            let has = borrowers
                .chunk_by(PartialEq::eq)
                .map(|own| match own.len() {
                    1 => format!("{} has a connection", name(&own[0])),
                    count => format!("{} has {count} connections", name(&own[0])),
                });
            let waits =
                (pool.waiters.iter()).map(|by| format!("{} waits for a connection", name(by)));
            let lines = has.chain(waits).map(|line| ("pool".to_owned(), line));
            panels.push(Panel::new(setup.name(*node), lines));
        }
        Frame(panels)
    }
}
