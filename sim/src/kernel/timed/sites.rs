//! Where the faults of a sampled run strike, and for how long.

use std::time::Duration;

use super::Timed;
use crate::choices::Series;
use crate::event::Strike;
use crate::fault::{Fault, Faults};
use crate::ids::{NodeId, RequestId};
use crate::kernel::agenda::Step;
use crate::kernel::network::{Packet, Pipe};
use crate::kernel::{Point, aim, owner};
use crate::rng::Rng;
use crate::time::{Time, micros};

const AT_A_POINT: Faults = Faults::of(&[Fault::Slow, Fault::Throw]);
const AT_A_TIMER: Faults = Faults::of(&[Fault::Pause, Fault::Crash, Fault::Cancel]);
const AT_A_MESSAGE: Faults = AT_A_TIMER
    .union(Faults::of(&[
        Fault::Delay,
        Fault::Drop,
        Fault::Partition,
        Fault::ClockJump,
    ]))
    .union(Faults::OF_SERVERS);

/// A moment at which a fault can strike: just before a step.
#[derive(Clone, Copy)]
struct Site {
    process: NodeId,
    by: Option<RequestId>,
    shape: u32,
    pipe: Option<Pipe>,
    point: Option<Point>,
}

impl Site {
    fn series(self, label: &'static str) -> Series {
        Series::new(label, owner(self.process, self.by)).at(self.shape)
    }
}

impl Timed<'_, '_> {
    /// Skew and drift last the whole run.
    pub(super) fn detune_clocks(&mut self) {
        let setup = self.kernel.setup;
        let limits = [
            (Fault::ClockDrift, u64::from(setup.drift_ppm)),
            (Fault::ClockSkew, micros(setup.skew)),
        ];
        for (kind, max) in limits {
            if !setup.faults.contains(kind) {
                continue;
            }
            for node in setup.nodes() {
                let series = Series::new(kind.name(), owner(node, None));
                let in_mix = self.aim.mix.contains(kind);
                let choice = self
                    .kernel
                    .choices
                    .borrow_mut()
                    .choose(series, 2 * max, |rng| {
                        u64::from(in_mix && !rng.one_in(4)) * aim::error(rng, max)
                    });
                let strike = match (aim::signed(choice), kind) {
                    (0, _) => continue,
                    (ppm, Fault::ClockDrift) => Strike::Drift { node, ppm },
                    (micros, _) => Strike::Skew { node, micros },
                };
                if self.kernel.may_strike() {
                    self.kernel.strike(strike, None);
                }
            }
        }
    }

    pub(super) fn pass_point(&mut self, point: Point) {
        if !self.kernel.process(point.node).awaits(point.ticket) {
            return;
        }
        let site = Site {
            process: point.node,
            by: Some(point.by),
            shape: point.shape,
            pipe: None,
            point: Some(point),
        };
        if !(self.may_aim() && self.offer(site, AT_A_POINT)) {
            self.kernel.fire(point.node, point.ticket);
        }
    }

    #[inline]
    pub(super) fn offer_faults_before(&mut self, step: Step) {
        let (process, by, shape, pipe) = match step {
            Step::Timer(node, ticket) => (node, self.kernel.process(node).waiter(ticket), 0, None),
            Step::Deliver(pipe) => {
                let link = self.kernel.network.link(pipe.link);
                let (by, shape) = match self.kernel.network.first(pipe) {
                    Some(Packet::Call(call, message)) if pipe.toward_server => {
                        (call.by, message.shape())
                    }
                    Some(Packet::Call(call, reply)) => {
                        (call.by, !link.last_shape.rotate_left(7) ^ reply.shape())
                    }
                    Some(Packet::Push(message)) => (None, !message.shape()),
                    Some(Packet::End) | None => return,
                };
                (link.id.client, by, shape, Some(pipe))
            }
            _ => return,
        };
        let site = Site {
            process,
            by,
            shape,
            pipe,
            point: None,
        };
        self.offer(
            site,
            if pipe.is_some() {
                AT_A_MESSAGE
            } else {
                AT_A_TIMER
            },
        );
    }

    /// Returns whether a fault was chosen.
    #[inline]
    fn offer(&mut self, site: Site, kinds: Faults) -> bool {
        let kinds = kinds.intersection(self.kernel.setup.faults);
        if kinds.is_empty() {
            return false;
        }
        let max = Fault::ALL.len() as u64;
        let choice = self
            .kernel
            .choices
            .borrow_mut()
            .choose(site.series("fault"), max, |rng| {
                (self.aim.at_site(rng, site.shape, kinds)).map_or(0, |kind| kind as u64 + 1)
            });
        let kind = (choice as usize).checked_sub(1).map(|nth| Fault::ALL[nth]);
        let Some(kind) = kind.filter(|kind| kinds.contains(*kind)) else {
            return false;
        };
        for strike in self.strikes_of(kind, site) {
            if self.kernel.may_strike() {
                self.strike(strike, site);
            }
        }
        true
    }

    fn choose(&mut self, series: Series, max: u64, draw: impl FnOnce(&mut Rng) -> u64) -> u64 {
        self.kernel.choices.borrow_mut().choose(series, max, draw)
    }

    /// Where a fault of this kind falls.
    fn strikes_of(&mut self, kind: Fault, site: Site) -> Vec<Strike> {
        let (node, setup) = (site.process, self.kernel.setup);
        let one = match (kind, site.pipe) {
            (Fault::Pause, _) => (!self.kernel.is_frozen(node)).then_some(Strike::Pause(node)),
            (Fault::Crash, _) => (!self.kernel.is_down(node)).then_some(Strike::Crash(node)),
            (Fault::Slow, _) => site.by.map(Strike::Slow),
            (Fault::Throw, _) => site.by.map(Strike::Throw),
            (Fault::Cancel, _) => (site.by)
                .filter(|request| self.kernel.cancellable(*request).is_some())
                .map(Strike::Cancel),
            (Fault::Delay, Some(pipe)) => {
                let link = self.kernel.network.link(pipe.link);
                Some(Strike::Delay {
                    conn: link.id,
                    server: link.server,
                    toward_server: pipe.toward_server,
                })
            }
            (Fault::Drop, Some(pipe)) => self.drop_near(pipe, site),
            (Fault::Partition, Some(pipe)) => {
                let server = self.kernel.network.link(pipe.link).server;
                let mut cuts = vec![(node, None), (node, Some(server)), (server, None)];
                let others = setup
                    .nodes()
                    .filter(|n| setup.is_server(*n) && *n != server);
                cuts.extend(others.map(|other| (node, Some(other))));
                let max = cuts.len() as u64 - 1;
                let nth = self.choose(site.series("cut"), max, |rng| rng.up_to(1) * rng.up_to(max));
                let (node, from) = cuts[nth as usize];
                Some(Strike::Partition { node, from })
            }
            (Fault::ClockJump, _) => return self.jumps(site),
            _ => {
                let suffers = |node: &NodeId| {
                    let server = self.kernel.world.nodes.get(node.index());
                    server.is_some_and(|state| state.server.faults().contains(kind))
                        && !self.kernel.is_down(*node)
                };
                let servers: Vec<NodeId> = setup.nodes().filter(suffers).collect();
                let hit = self.some_of(servers, site);
                return hit
                    .into_iter()
                    .map(|node| Strike::Server(node, kind))
                    .collect();
            }
        };
        one.into_iter().collect()
    }

    /// The site's own connection, or an idle one of its process, such as one that holds a lock.
    fn drop_near(&mut self, pipe: Pipe, site: Site) -> Option<Strike> {
        let network = &self.kernel.network;
        let mut links: Vec<_> = (network.links())
            .filter(|(_, link)| link.id.client == site.process && link.intact)
            .map(|(index, link)| {
                (
                    index != pipe.link,
                    link.last_by != site.by,
                    link.id,
                    link.server,
                )
            })
            .collect();
        links.sort_unstable();
        let all = links.len().checked_sub(1)? as u64;
        let own = links
            .iter()
            .filter(|link| !link.1)
            .count()
            .saturating_sub(1) as u64;
        let nth = self.choose(site.series("connection"), all, |rng| {
            let max = rng.among(&[0, own, own, all]);
            rng.up_to(max)
        });
        let (_, _, conn, server) = links[nth as usize];
        Some(Strike::Drop { conn, server })
    }

    /// One of `nodes`, and perhaps more at the same moment.
    fn some_of(&mut self, mut nodes: Vec<NodeId>, site: Site) -> Vec<NodeId> {
        let mut hit = Vec::new();
        let mut choices = self.kernel.choices.borrow_mut();
        while !nodes.is_empty() {
            hit.push(nodes.remove(choices.pick(site.series("node"), nodes.len())));
            let more = |rng: &mut Rng| u64::from(self.aim.echo(rng));
            if choices.choose(site.series("another node"), 1, more) == 0 {
                break;
            }
        }
        hit
    }

    fn jumps(&mut self, site: Site) -> Vec<Strike> {
        let setup = self.kernel.setup;
        let nodes = setup.nodes();
        let nodes = nodes.filter(|node| setup.is_server(*node) || *node == site.process);
        let hit = self.some_of(nodes.collect(), site);
        let size = self.length(site).as_micros() as i64;
        let back = self.choose(site.series("backward"), 1, |rng| u64::from(rng.one_in(4)));
        let micros = if back == 1 { -size } else { size };
        let jump = |node| Strike::Jump { node, micros };
        hit.into_iter().map(jump).collect()
    }

    fn strike(&mut self, strike: Strike, site: Site) {
        // Drawn first, because a fault can remove the deadlines that it should be aimed at.
        let length = match (strike, self.kernel.setup.pause) {
            (Strike::Pause(_), Some(span)) => {
                (self.kernel.choices.borrow_mut()).jitter(site.series("length"), span)
            }
            (Strike::Server(..) | Strike::Crash(_), _) => self.outage(site),
            (Strike::Drop { .. } | Strike::Cancel(_) | Strike::Throw(_), _)
            | (Strike::Jump { .. }, _) => Duration::ZERO,
            _ => self.length(site),
        };
        match self.kernel.strike(strike, site.point) {
            Some(hold) => {
                let heal = Step::Heal(hold.number);
                self.kernel.agenda.push(hold.earliest_end + length, heal);
                self.waiting.cue(self.kernel, "late, at a fault", 1);
            }
            None => self.waiting.cue(self.kernel, "late, at a fault", 5),
        }
        if let Strike::Crash(_) = strike {
            self.unpark();
        }
    }

    fn outage(&mut self, site: Site) -> Duration {
        let reach = micros(self.kernel.setup.reach());
        let extra = self.choose(site.series("outage"), reach, aim::outage);
        Duration::from_millis(1) + Duration::from_micros(extra)
    }

    fn length(&mut self, site: Site) -> Duration {
        let kernel = &*self.kernel;
        let (reach, aimed) = (micros(kernel.setup.reach()), kernel.setup.aimed);
        let away =
            |at: Time| Some(micros(at - kernel.now())).filter(|away| (1..reach).contains(away));
        let of_servers = kernel
            .world
            .nodes
            .iter()
            .filter_map(|state| away(state.due?));
        let of_servers: Vec<u64> = of_servers.collect();
        let of_clients: Vec<u64> = (kernel.agenda.timers().into_iter())
            .filter(|(_, node, ticket)| kernel.process(*node).awaits(*ticket))
            .filter_map(|(at, ..)| away(at))
            .collect();
        let length = self.choose(site.series("length"), reach, |rng| match aimed {
            true => aim::length(rng, &of_servers, &of_clients, reach),
            false => rng.up_to(reach),
        });
        Duration::from_micros(length.max(1_000))
    }
}
