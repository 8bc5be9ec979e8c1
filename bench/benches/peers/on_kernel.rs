//! The small lock problem as a system for locklab's kernel.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::time::Duration;

use locklab_sim::{
    Addr, AnyServer, Arrivals, Call, Choices, Conn, Context, Erased, Event, EventKind, Host, Job,
    Message, Mono, NodeId, Note, Observer, Program, Server, Setup, System, View,
};

use crate::problem::{Client, Fate, Request, Store, Terms, contend};

/// A request, a reply or a note.
#[derive(Clone, Hash)]
pub struct Said<T>(T);

impl<T: fmt::Debug> fmt::Display for Said<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Message for Said<Request> {}
impl Message for Said<u8> {}
impl Note for Said<(u8, Fate)> {}

impl Server for Store {
    type Request = Said<Request>;
    type Reply = Said<u8>;

    fn handle(&mut self, call: Call, Said(request): Said<Request>, cx: &mut Context<'_, Self>) {
        cx.reply(
            call,
            Said(self.apply(request, cx.now().mono - Mono::default())),
        );
    }
}

struct Connections<'a>(&'a Host, [Conn<Store>; 2]);

impl Client for Connections<'_> {
    async fn call(&mut self, request: Request) -> u8 {
        let Connections(host, conns) = self;
        conns[request.server()]
            .call(host, Said(request))
            .await
            .unwrap()
            .0
    }

    async fn sleep(&mut self, duration: Duration) {
        self.0.sleep(duration).await.unwrap();
    }
}

pub struct Problem {
    setup: Setup,
    code: Code,
}

#[derive(Clone, Copy)]
struct Code {
    terms: Terms,
    /// Whether each process is one client, which contends as soon as it starts.
    at_boot: bool,
}

impl Problem {
    /// A burst of requests, spread over the processes. With no requests, each process is a client.
    pub fn new(processes: u8, requests: u8, terms: Terms) -> Problem {
        let servers = vec!["lock".to_owned(), "count".to_owned()];
        let mut setup = Setup::new(servers, processes.into(), requests.into());
        setup.arrivals = Arrivals::Window(Duration::ZERO);
        let at_boot = requests == 0;
        let code = Code { terms, at_boot };
        Problem { setup, code }
    }
}

impl System for Problem {
    fn setup(&self) -> &Setup {
        &self.setup
    }

    fn servers(&self, _: &mut Choices) -> Vec<Box<dyn AnyServer>> {
        vec![
            Box::new(Erased(Store::default())),
            Box::new(Erased(Store::default())),
        ]
    }

    fn program(&self) -> Rc<dyn Program> {
        Rc::new(self.code)
    }
}

impl Program for Code {
    fn boot(self: Rc<Self>, host: Host) -> Option<Job> {
        self.at_boot.then(|| self.serve(host))
    }

    fn serve(self: Rc<Self>, host: Host) -> Job {
        Box::pin(async move {
            let token = host
                .request()
                .map_or(host.node().index() - 2, |request| request.index())
                as u8;
            let conns = [0, 1].map(|node| host.connect(Addr::new(NodeId(node))));
            let (fate, _) = contend(Connections(&host, conns), token, self.terms).await;
            host.note(Said((token, fate)));
        })
    }
}

/// How each client has ended, by its token.
#[derive(Clone)]
pub struct Fates(pub Vec<Option<Fate>>);

impl Fates {
    pub fn of(clients: u8) -> Fates {
        Fates(vec![None; clients.into()])
    }
}

impl Observer for Fates {
    fn observe(&mut self, event: &Event<'_>, _: &dyn View) {
        if let EventKind::Noted(note) = event.kind
            && let Some(&Said((token, fate))) = note.downcast::<Said<(u8, Fate)>>()
        {
            self.0[usize::from(token)] = Some(fate);
        }
    }

    fn hash_state(&self, mut hasher: &mut dyn Hasher) {
        self.0.hash(&mut hasher);
    }

    /// Each client has an entry of its own.
    fn names_parts(&self) -> bool {
        true
    }
}
