//! The thread that installs the fence and keeps it whole. Transactions can wait long for other tools'.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use bowline_linux::fence::{Features, Fence, Gate, Layout, Secret};

use super::inbox::Inbox;
use super::leases::Input;
use super::troubles::{Topic, Troubles};

/// Asking is cheaper for all than subscribing, which makes the kernel report every rule of kube-proxy's.
const CHECK: Duration = Duration::from_millis(250);
/// Between two transactions, so that a burst of new pods can't starve another tool.
const PAUSE: Duration = Duration::from_millis(100);
/// An installed fence may fail to update for this long, as when interfaces vanish meanwhile.
const GRACE: Duration = Duration::from_secs(1);

pub enum Order {
    Install(Layout),
    /// Every VIP is off its interface.
    Remove,
    /// A VIP may remain, so the fence must too.
    Leave,
}

pub struct Fencer {
    pub cluster: String,
    pub secret: Secret,
    pub gate: Gate,
    pub leases: Inbox<Input>,
    pub troubles: Troubles,
}

impl Fencer {
    pub fn serve(mut self, inbox: &Inbox<Order>) {
        let (mut fence, mut wanted, mut installed) = (None::<Fence>, None, None);
        let (mut anew, mut failing_since) = (false, None);
        loop {
            let settled = failing_since.is_none() && fence.as_ref().is_none_or(|fence| !fence.is_removable());
            let pace = if settled { CHECK * 4 } else { CHECK };
            for order in inbox.receive(Some(pace)) {
                match order {
                    Order::Install(layout) => wanted = Some(layout),
                    Order::Leave => return,
                    Order::Remove => {
                        // A killed run may have left a fence, even if this one needed none.
                        let removed = fence.map_or_else(|| self.open(), Ok).and_then(Fence::remove);
                        if let (Err(error), Some(_)) = (removed, installed) {
                            tracing::warn!("can't remove the fence: {error}");
                        }
                        return;
                    }
                }
            }
            // A node that may hold no VIP needs no fence, and no privilege.
            let Some(layout) = wanted.as_ref().filter(|layout| !layout.timings.is_empty()) else { continue };

            let outcome = self.install(&mut fence, layout, &mut anew);
            failing_since = outcome.is_err().then(|| failing_since.unwrap_or_else(Instant::now));
            if failing_since.is_some_and(|since| installed.is_some() && since.elapsed() < GRACE) {
                std::thread::sleep(PAUSE);
                continue;
            }
            let now = wanted.clone().filter(|_| outcome.is_ok());
            let restored = outcome.is_ok() && std::mem::take(&mut anew);
            self.troubles.set(Topic::Fence, outcome.err());
            if restored && installed.is_some() {
                tracing::warn!("another program removed part of the fence; it is restored");
            }
            if restored || installed != now {
                installed = now;
                self.leases.post(Input::Fence { installed: installed.clone(), anew: restored });
                std::thread::sleep(PAUSE);
            }
        }
    }

    /// Sets `anew` if a table was made anew, even if the fence then proves useless.
    fn install(&mut self, fence: &mut Option<Fence>, layout: &Layout, anew: &mut bool) -> Result<(), String> {
        let fence = match fence {
            Some(fence) => fence,
            None => fence.insert(self.open().map_err(explain)?),
        };
        *anew |= fence.install(layout).map_err(explain)?;
        self.gate.check().map_err(|_| {
            "the fence's commands are dropped on the way, so this node holds no VIP. \
             Let the firewall accept UDP from 127.0.0.1 to 127.0.0.1 on lo."
                .into()
        })
    }

    fn open(&self) -> io::Result<Fence> {
        Fence::new(&self.cluster, self.secret, Features::detect()?)
    }
}

fn explain(error: io::Error) -> String {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => {
            "Run the agent as root, or with CAP_NET_ADMIN, and only once for this cluster."
        }
        _ => "It needs Linux 5.15 or later with nftables, including the inet and netdev families.",
    };
    format!("can't install the fence, so this node holds no VIP: {error}. {remedy}")
}
