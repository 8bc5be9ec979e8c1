//! A copy of a run's state between two steps, for a search to come back to. Real processes are left out.

use std::cell::Cell;
use std::time::Duration;

use smallvec::SmallVec;

use super::clock::Clock;
use super::processes::{CachedProcess, ProcessNode};
use super::{ActiveFault, EventQueue, Kernel, Network, ServerNode, Stage};
use crate::faults::Faults;
use crate::relay::Point;
use crate::time::Time;

pub(crate) struct KernelSnapshot {
    clocks: SmallVec<[Clock; 4]>,
    servers: SmallVec<[ServerNode; 2]>,
    processes: SmallVec<[CachedProcess; 2]>,
    network: Network,
    queue: EventQueue,
    stages: SmallVec<[Stage; 4]>,
    points: Vec<Point>,
    active: Vec<ActiveFault>,
    times: (Time, Time, Duration),
    requests: (u32, u32, bool),
    counts: (u64, u64, u64),
    faults: (Faults, u32, bool),
}

impl Kernel<'_> {
    pub fn snapshot(&self) -> KernelSnapshot {
        // Every field is named, so that a new one cannot be forgotten.
        let Kernel {
            world,
            processes,
            network,
            queue,
            stages,
            running,
            is_stirred,
            points,
            active,
            progress_at,
            longest,
            budget,
            messages,
            struck,
            strikes,
            fell_short,
            server_notes,
            choices,
            system: _,
            setup: _,
            latency_micros: _,
            pace: _,
            is_instant: _,
            schedule: _,
            program: _,
            cache: _,
            input_logs: _,
            observer: _,
            traffic: _,
            commands: _,
            outputs: _,
            is_plain: _,
        } = self;
        let cached = |process: &ProcessNode| match process {
            ProcessNode::Cached(cached) => Some(cached.clone()),
            ProcessNode::Real(_) => None,
        };
        KernelSnapshot {
            clocks: world.clocks[..].into(),
            servers: world.nodes[..].into(),
            processes: processes.iter().filter_map(cached).collect(),
            network: network.clone(),
            queue: queue.clone(),
            stages: stages[..].into(),
            points: points.clone(),
            active: active.clone(),
            times: (world.now, *progress_at, *longest),
            requests: (*running, choices.borrow().requests_begun, *is_stirred),
            counts: (*budget, *messages, *server_notes),
            faults: (*struck, *strikes, fell_short.get()),
        }
    }

    pub fn restore(&mut self, saved: &KernelSnapshot) {
        self.world.clocks.copy_from_slice(&saved.clocks);
        self.world.nodes.clone_from_slice(&saved.servers);
        for (process, saved) in self.processes.iter_mut().zip(&saved.processes) {
            *process = ProcessNode::Cached(saved.clone());
        }
        self.network.clone_from(&saved.network);
        self.queue.clone_from(&saved.queue);
        saved.stages[..].clone_into(&mut self.stages);
        self.points.clone_from(&saved.points);
        self.active.clone_from(&saved.active);
        (self.world.now, self.progress_at, self.longest) = saved.times;
        (
            self.running,
            self.choices.borrow_mut().requests_begun,
            self.is_stirred,
        ) = saved.requests;
        (self.budget, self.messages, self.server_notes) = saved.counts;
        let (struck, strikes, fell_short) = saved.faults;
        (self.struck, self.strikes, self.fell_short) = (struck, strikes, Cell::new(fell_short));
    }
}
