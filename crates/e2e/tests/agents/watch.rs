//! The check that most tests share: never two holders, and the client is served.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use bowline_lab::{ClientProbe, Cluster, Observer, Timeline, wait_until};

/// For tests in which a VIP must not move: no stall of a busy machine lasts as long.
pub const STEADY_LEASE: &str = "2s";
/// Longer than a dead holder's address lives, so that whatever a fault sets off has happened.
pub const AFTERMATH: Duration = Duration::from_millis(1500);

pub struct Watch<'a> {
    cluster: &'a Cluster,
    pub observer: Observer,
    pub clients: Vec<(IpAddr, ClientProbe)>,
}

impl<'a> Watch<'a> {
    /// Watches every VIP of the cluster's first file.
    pub fn new(cluster: &'a Cluster) -> Result<Self> {
        let clients = cluster.vips().into_iter().map(|vip| Ok((vip, cluster.client().probe(vip)?)));
        Ok(Self { cluster, observer: cluster.observe()?, clients: clients.collect::<Result<_>>()? })
    }

    /// Starts the agents under watch, and waits until the client is served.
    pub fn start(cluster: &'a Cluster) -> Result<Self> {
        let observer = cluster.observe()?;
        cluster.start()?;
        let watch = Self { observer, ..Self::new(cluster)? };
        watch.wait_until_served()?;
        Ok(watch)
    }

    /// Waits until the client's packets to each VIP are answered by its one holder.
    pub fn wait_until_served(&self) -> Result<()> {
        self.clients.iter().try_for_each(|(vip, client)| {
            wait_until(&format!("the holder of {vip} to serve the client"), || {
                Ok(client.wait_for_answer()? == self.cluster.holder_of(*vip)?.name())
            })
        })
    }

    pub fn wait_until_nobody_answers(&self) -> Result<()> {
        wait_until("every VIP to fall silent", || {
            Ok(self.cluster.network().who_answers(&self.cluster.vips())?.iter().all(Vec::is_empty))
        })
    }

    /// Fails if anyone answers in the next `time`.
    pub fn assert_silence(&self, time: Duration) -> Result<()> {
        self.observer.watch(Duration::ZERO)?;
        let before = self.observer.timeline();
        self.observer.watch(time)?;
        let after = self.observer.timeline();
        assert_eq!(before.tenures, after.tenures, "somebody answered:\n{after}");
        Ok(())
    }

    /// Fails unless the client is served now, and no VIP ever had two holders.
    pub fn finish(self) -> Result<Timeline> {
        self.wait_until_served()?;
        let timeline = self.observer.finish()?;
        assert!(timeline.overlaps().is_empty(), "two holders:\n{timeline}");
        for (vip, _) in &self.clients {
            assert!(timeline.of(*vip).next().is_some(), "the observer never saw {vip}:\n{timeline}");
        }
        Ok(timeline)
    }

    /// Like [`Self::finish`], and fails if any VIP moved or fell silent.
    pub fn finish_unmoved(self) -> Result<()> {
        let vips = self.cluster.vips();
        let timeline = self.finish()?;
        assert_eq!(timeline.tenures.len(), vips.len(), "a VIP moved or fell silent:\n{timeline}");
        Ok(())
    }
}

/// Waits until every node reaches every voter.
pub fn wait_until_whole(cluster: &Cluster) -> Result<()> {
    cluster.nodes().iter().try_for_each(|node| {
        node.wait_for_status("every voter", |status| {
            status.healthy && status["quorum"]["reachable"] == status["quorum"]["voters"]
        })
        .map(drop)
    })
}
