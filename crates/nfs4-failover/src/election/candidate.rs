//! One member's part in the election, from joining to resigning.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_utils::atomic::AtomicCell;
use etcd_client::{Compare, CompareOp, DeleteOptions, PutOptions, Txn, TxnOp};
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::leader_writer::{is_still_leader, sequence_text};
use super::membership::Leader;
use super::takeover::{Step, Takeover};
use super::{Member, Membership};
use crate::error::GroupError;
use crate::etcd::{Group, keys};

/// In etcd's default configuration no lease is shorter.
const MIN_LEASE_SECONDS: u64 = 2;

/// The clock of [`Deadlines`]. Unlike the monotonic one, it counts the time spent suspended.
pub fn boot_time() -> Duration {
    let time = clock_gettime(ClockId::Boottime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// A member in the election. It is elected at most once; a former leader joins as a new candidate.
pub struct Candidate {
    campaign: Arc<Campaign>,
    leading: watch::Receiver<Leading>,
    tasks: JoinSet<()>,
}

#[derive(Default)]
struct Leading {
    /// Zero before the election.
    deadline: Duration,
    /// The other hosts that lost the leader key without cleaning up.
    unfenced: Vec<String>,
}

impl Leading {
    fn is_elected(&self) -> bool {
        !self.deadline.is_zero()
    }

    /// Moves the deadline, once a request that was `sent` then has shown that no standby can take
    /// over within `timeout`.
    fn confirm(&mut self, sent: Duration, timeout: Duration) {
        let left = self.deadline.saturating_sub(boot_time());
        if self.is_elected() && left < timeout / 4 {
            tracing::warn!(
                "etcd has confirmed this member with only {:.1} s left; \
                 --etcd-timeout may be too short for etcd or for this machine",
                left.as_secs_f32()
            );
        }
        self.deadline = self.deadline.max(sent + timeout);
    }
}

/// The state that a candidate shares with its two tasks, `run` and `renew_lease`.
struct Campaign {
    group: Group,
    leader: Leader,
    /// The etcd lease of the member key. Zero until it is granted.
    lease: AtomicI64,
    /// When a step last succeeded, by [`boot_time`]. The lease is renewed only while this is
    /// recent, so that a member whose steps fail does not block younger standbys.
    last_step: AtomicCell<Duration>,
    /// When [`Candidate::report_progress`] last ran.
    last_progress: AtomicCell<Option<Duration>>,
}

impl Candidate {
    pub fn join(group: &Group, host: String) -> Result<Self, GroupError> {
        let mut id = [0; 8];
        rustix::io::retry_on_intr(|| getrandom(&mut id, GetRandomFlags::empty()))
            .map_err(|error| GroupError::System(error.into()))?;
        let id = format!("{:016x}", u64::from_be_bytes(id));
        let campaign = Arc::new(Campaign {
            group: group.clone(),
            leader: Leader {
                member: Member { id, host },
                timeout: group.timeout(),
            },
            lease: AtomicI64::new(0),
            last_step: AtomicCell::default(),
            last_progress: AtomicCell::default(),
        });
        let (publish, leading) = watch::channel(Leading::default());
        let mut tasks = JoinSet::new();
        tasks.spawn(Arc::clone(&campaign).renew_lease());
        tasks.spawn(Arc::clone(&campaign).run(publish));
        Ok(Self {
            campaign,
            leading,
            tasks,
        })
    }

    pub fn member(&self) -> &Member {
        &self.campaign.leader.member
    }

    /// This member's value for the leader key. [`Leadership`](super::Leadership) writes under it.
    pub fn leader_value(&self) -> String {
        self.campaign.leader.to_string()
    }

    /// Waits to be elected. Returns the hosts that lost the leader key without cleaning up.
    pub async fn elected(&self) -> Vec<String> {
        let mut leading = self.leading.clone();
        let _ = leading.wait_for(Leading::is_elected).await;
        leading.borrow().unfenced.clone()
    }

    /// Shows that the caller's task still runs. After the first poll, the campaign pauses whenever
    /// the polling stops, so a leader whose main task hangs is replaced.
    pub async fn report_progress(&self) -> Infallible {
        loop {
            self.campaign.last_progress.store(Some(boot_time()));
            sleep(self.campaign.group.heartbeat()).await;
        }
    }

    pub fn deadlines(&self) -> Deadlines {
        let mut leading = self.leading.clone();
        leading.mark_changed();
        Deadlines(leading)
    }

    /// For a leader: returns when its deadline has passed, or another member has taken over.
    pub async fn expired(&self) {
        let mut deadlines = self.deadlines();
        let mut next = deadlines.next().await;
        while let Some(deadline) = next {
            let later =
                tokio::time::timeout(deadline.saturating_sub(boot_time()), deadlines.next());
            next = later.await.ok().flatten();
        }
    }

    /// Tells the group that the server has started, and so that its predecessors are fenced.
    pub async fn announce_ready(&self) -> Result<(), GroupError> {
        let Campaign { group, leader, .. } = &*self.campaign;
        let all = DeleteOptions::new().with_prefix();
        let announce_ready = self.campaign.if_leader().and_then([
            TxnOp::put(group.key(keys::READY), leader.member.id.clone(), None),
            TxnOp::delete(group.key(keys::UNFENCED), Some(all)),
        ]);
        group.transact(announce_ready).await.map(drop)
    }

    /// Leaves the election, and lets a standby start at once. This member's server must be gone.
    pub async fn resign(&mut self) -> Result<(), GroupError> {
        self.tasks.shutdown().await;
        let (campaign, group) = (&self.campaign, &self.campaign.group);
        let delete_member = || TxnOp::delete(campaign.member_key(), None);
        let free = TxnOp::delete(group.key(keys::LEADER), None);
        let resign = campaign.if_leader().and_then([delete_member(), free]);
        let resign = resign.or_else([delete_member()]);
        group.transact(resign).await.map(drop)
    }
}

/// The times, by [`boot_time`], at which the server must be dead. Each replaces the one before.
pub struct Deadlines(watch::Receiver<Leading>);

impl Deadlines {
    /// Returns `None` once another member has taken over.
    pub async fn next(&mut self) -> Option<Duration> {
        self.0.changed().await.ok()?;
        Some(self.0.borrow_and_update().deadline)
    }
}

impl Campaign {
    /// Ignores failures, because the next step sees whether the member key still exists.
    async fn renew_lease(self: Arc<Self>) {
        loop {
            let next = sleep(self.group.heartbeat());
            let lease = self.lease.load(Relaxed);
            if lease != 0 && self.is_recent(self.last_step.load()) {
                let renewal = self.group.request(move |mut client| async move {
                    client.lease_keep_alive(lease).await.map(drop)
                });
                // Give up early, because `register` may have replaced the lease.
                let _ = tokio::time::timeout(self.group.heartbeat() * 2, renewal).await;
            }
            next.await;
        }
    }

    /// Takes steps until this member has been the leader and no longer is.
    async fn run(self: Arc<Self>, leading: watch::Sender<Leading>) {
        let mut takeover = Takeover::default();
        loop {
            while (self.last_progress.load()).is_some_and(|last| !self.is_recent(last)) {
                sleep(self.group.heartbeat()).await;
            }
            match self.step(&mut takeover, &leading).await {
                Err(GroupError::NotLeader) => return,
                Err(error) => {
                    self.group.record_outcome(Some(&error));
                    sleep(self.group.heartbeat()).await;
                }
                Ok(()) => {
                    self.last_step.store(boot_time());
                    self.group.record_outcome(None);
                }
            }
        }
    }

    fn is_recent(&self, time: Duration) -> bool {
        boot_time() < time + self.leader.timeout
    }

    async fn step(
        &self,
        takeover: &mut Takeover,
        leading: &watch::Sender<Leading>,
    ) -> Result<(), GroupError> {
        let (me, sent) = (&self.leader.member, boot_time());
        let membership = Membership::read(&self.group).await?;
        if leading.borrow().is_elected() && !membership.is_leader(me) {
            return Err(GroupError::NotLeader);
        }
        let max_wait = match takeover.step(me, &membership, Instant::now()) {
            Step::Register => return self.register(leading).await,
            Step::Claim => return self.claim(&membership).await,
            Step::Wait(max_wait) => max_wait,
            Step::Serve => {
                let others = membership.unfenced.iter().filter(|host| **host != me.host);
                leading.send_modify(|leading| {
                    leading.unfenced = others.cloned().collect();
                    leading.confirm(sent, self.leader.timeout);
                });
                Duration::MAX
            }
        };
        let until_next = (sent + self.group.heartbeat()).saturating_sub(boot_time());
        let max_wait = max_wait.min(until_next);
        let change = self.group.wait_for_change(membership.revision, max_wait);
        change.await;
        Ok(())
    }

    /// Writes the member key under a new lease. A lease ends when its member or etcd is merely
    /// slow, so a leader's deadline does not wait for the new one.
    async fn register(&self, leading: &watch::Sender<Leading>) -> Result<(), GroupError> {
        let is_elected = leading.borrow().is_elected();
        let confirm = || async {
            if is_elected {
                // `put_member` reports whatever is wrong with etcd.
                let _ = self.rewrite_leader_key(Vec::new(), leading).await;
            }
        };
        let put_member = async {
            let leased = PutOptions::new().with_lease(self.grant_lease().await?);
            let put = TxnOp::put(self.member_key(), &*self.leader.member.host, Some(leased));
            self.rewrite_leader_key(vec![put], leading).await
        };
        let confirm_again = async {
            loop {
                sleep(self.group.heartbeat()).await;
                confirm().await;
            }
        };
        tokio::select! {
            (_, outcome) = async { tokio::join!(confirm(), put_member) } => outcome,
            never = confirm_again => never,
        }
    }

    async fn grant_lease(&self) -> Result<i64, GroupError> {
        let seconds = (self.group.heartbeat() * 4).as_secs();
        let seconds = seconds.max(MIN_LEASE_SECONDS) as i64;
        let grant = (self.group)
            .request(move |mut client| async move { client.lease_grant(seconds, None).await });
        let lease = grant.await?.id();
        self.lease.store(lease, Relaxed);
        Ok(lease)
    }

    /// Applies `operations`. A leader also rewrites the leader key, which restarts the standbys'
    /// wait and so moves its deadline.
    async fn rewrite_leader_key(
        &self,
        operations: Vec<TxnOp>,
        leading: &watch::Sender<Leading>,
    ) -> Result<(), GroupError> {
        let as_leader = [&operations[..], &[self.put_leader_key()]].concat();
        let rewrite = self.if_leader().and_then(as_leader).or_else(operations);
        let sent = boot_time();
        // Only a read elects, because the leader must know whom to fence.
        if self.group.transact(rewrite).await?.succeeded() && leading.borrow().is_elected() {
            leading.send_modify(|leading| leading.confirm(sent, self.leader.timeout));
        }
        Ok(())
    }

    async fn claim(&self, membership: &Membership) -> Result<(), GroupError> {
        let group = &self.group;
        let mut operations = vec![
            self.put_leader_key(),
            TxnOp::put(group.key(keys::SEQUENCE), sequence_text(0), None),
        ];
        if let Some(Leader { member, .. }) = &membership.leader {
            let key = group.key(keys::UNFENCED) + member.host.as_str();
            operations.push(TxnOp::put(key, "", None));
        }
        let key = group.key(keys::LEADER);
        let claim = Txn::new().when([
            Compare::mod_revision(key, CompareOp::Equal, membership.leader_revision),
            // A delayed copy of this claim must not succeed after the member has resigned.
            Compare::create_revision(self.member_key(), CompareOp::Greater, 0),
        ]);
        group.transact(claim.and_then(operations)).await.map(drop)
    }

    fn if_leader(&self) -> Txn {
        Txn::new().when([is_still_leader(&self.group, &self.leader.to_string())])
    }

    fn put_leader_key(&self) -> TxnOp {
        TxnOp::put(self.group.key(keys::LEADER), self.leader.to_string(), None)
    }

    fn member_key(&self) -> String {
        self.group.key(keys::MEMBERS) + self.leader.member.id.as_str()
    }
}
