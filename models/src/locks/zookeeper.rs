//! ZooKeeper's lock recipe, as Curator has it: the lowest ephemeral child holds the lock, and each
//! waiter watches the one before it. The session is the lease.

use std::collections::BTreeMap;
use std::time::Duration;

use locklab_sim::{Failure, Host, RequestId};
use smol_str::SmolStr;

use crate::clients::ZookeeperClient;
use crate::lock::Fencing;
use crate::servers::zookeeper::{Operation, Reply, Zookeeper, Zxid};
use crate::{App, Claim, Error, Lock, Plan, PlanError, Profile, Result};

const SERVER: &str = "zookeeper";
const RETRY_DELAY: Duration = Duration::from_secs(1);
const RETRIES: u32 = 3;

/// One InterProcessMutex for each key in each process, so that a thread can enter it again.
pub struct ZookeeperLock {
    /// The token is the transaction id that created the holder's child.
    pub fencing: Option<Fencing>,
}

/// A request's place in a lock's queue, known by its GUID even if the reply to its creation is lost.
#[derive(Clone, Hash)]
struct Place {
    client: ZookeeperClient,
    lock: SmolStr,
    guid: SmolStr,
    by: Option<RequestId>,
    child: Option<Zxid>,
}

/// By key and thread: its place, and how often it has entered.
#[derive(Default, Hash)]
struct Holders(BTreeMap<(SmolStr, SmolStr), (Place, u32)>);

impl Place {
    /// Learns its own child from the list, and returns the one before it.
    async fn look(&mut self, host: &Host) -> Result<Option<Zxid>> {
        let lock = self.lock.clone();
        let Reply::Children(children) =
            self.client.call(host, Operation::Children { lock }).await?
        else {
            return Err(Error::other("an unexpected reply from ZooKeeper"));
        };
        let mine = children.iter().position(|(_, guid)| *guid == self.guid);
        self.child = mine.map(|at| children[at].0);
        Ok(mine.and_then(|at| Some(children[at.checked_sub(1)?].0)))
    }

    async fn create(&mut self, host: &Host) -> Result<()> {
        let (lock, guid) = (self.lock.clone(), self.guid.clone());
        self.client
            .call(host, Operation::Create { lock, guid })
            .await
            .map(drop)
    }

    /// Returns whether its turn came. Looking first means that a retry never creates a second child.
    async fn queue(&mut self, host: &Host, left: impl Fn() -> Duration) -> Result<bool> {
        loop {
            match (self.look(host).await?, self.child) {
                (_, None) => self.create(host).await?,
                (None, Some(_)) => return Ok(true),
                (Some(_), _) if left().is_zero() => return Ok(false),
                (Some(child), _) => {
                    let watch = Operation::Watch {
                        lock: self.lock.clone(),
                        child,
                    };
                    self.client
                        .await_deletion(host, child, left(), watch)
                        .await?;
                }
            }
        }
    }

    async fn delete(&mut self, host: &Host) -> Result<()> {
        if self.child.is_none() {
            self.look(host).await?;
        }
        if let Some(child) = self.child {
            let lock = self.lock.clone();
            self.client
                .call(host, Operation::Delete { lock, child })
                .await?;
        }
        Ok(())
    }

    /// Curator's guaranteed delete: if it fails now, it is retried in the background.
    async fn leave(mut self, host: &Host) {
        if self.delete(host).await.is_err() {
            host.daemon(keep_deleting, self);
        }
    }
}

async fn keep_deleting(host: Host, mut place: Place) {
    let host = place
        .by
        .map_or(host.clone(), |request| host.on_behalf_of(request));
    while host.sleep(RETRY_DELAY).await.is_ok() && place.delete(&host).await.is_err() {}
}

impl Lock for ZookeeperLock {
    /// The holder's child.
    type Guard = Option<Zxid>;

    async fn acquire(&self, app: &App, claim: &Claim) -> Result<Option<Option<Zxid>>> {
        let (host, holder) = (app.host(), (claim.key.clone(), app.thread_name()));
        // A re-entry asks the server nothing, so it succeeds even if the session has expired.
        let entered = host.ask_shared(|Holders(holders)| {
            let (place, count) = holders.get_mut(&holder)?;
            *count += 1;
            Some(place.child)
        });
        if entered.is_some() {
            return Ok(entered);
        }
        let deadline = host.now().mono + claim.wait;
        let left = || deadline - host.now().mono;
        let mut place = Place {
            client: ZookeeperClient(app.server(SERVER)),
            lock: claim.key.clone(),
            guid: app.token(),
            by: host.request(),
            child: None,
        };
        let mut won = match place.create(host).await {
            Ok(()) => place.queue(host, left).await,
            Err(error) => Err(error),
        };
        for _ in 0..RETRIES {
            if matches!(won, Ok(_) | Err(Error::Host(Failure::Interrupted))) {
                break;
            }
            won = async {
                host.sleep(RETRY_DELAY).await?;
                place.queue(host, left).await
            }
            .await;
        }
        if won == Ok(true) {
            let child = place.child;
            host.ask_shared(|Holders(holders)| drop(holders.insert(holder, (place, 1))));
            return Ok(Some(child));
        }
        // A create whose reply never came may have made a child that is not known here.
        place.child = place.child.filter(|_| won.is_ok());
        place.leave(host).await;
        won.map(|_| None)
    }

    fn copy(&self, guard: &Self::Guard) -> Option<Self::Guard> {
        Some(*guard)
    }

    async fn release(&self, app: &App, claim: &Claim, _: Option<Zxid>) -> Result<()> {
        let (host, holder) = (app.host(), (claim.key.clone(), app.thread_name()));
        let last = host.ask_shared(|Holders(holders)| {
            let (place, count) = holders.remove(&holder).ok_or(Error::LockNotHeld)?;
            if count == 1 {
                return Ok::<_, Error>(Some(place));
            }
            holders.insert(holder, (place, count - 1));
            Ok(None)
        })?;
        if let Some(place) = last {
            place.leave(host).await;
        }
        Ok(())
    }

    fn prepare(&self, plan: &mut Plan<'_>) -> Result<(), PlanError> {
        plan.add_server(SERVER, Zookeeper::default());
        Ok(())
    }

    fn profile(&self) -> Profile {
        Profile {
            fencing: self.fencing,
            ..Profile::UNLEASED
        }
    }

    fn token(&self, child: &Option<Zxid>) -> Option<i64> {
        self.fencing.and(*child)
    }
}
