//! The thread that installs the fence and keeps it whole. Transactions can wait long for other tools'.

use std::io::{self, ErrorKind};
use std::time::Duration;

use bowline_linux::fence::{Features, Fence, Gate, Layout, Secret};

use super::inbox::Inbox;
use super::leases::Input;
use super::troubles::{Topic, Troubles};

/// Asking is cheaper for all than subscribing, which makes the kernel report every rule of kube-proxy's.
const CHECK: Duration = Duration::from_millis(250);
/// Between two transactions, so that a burst of new pods can't starve another tool.
const PAUSE: Duration = Duration::from_millis(100);
/// An installed fence may fail to update this often in a row, as when an interface vanishes meanwhile.
const TOLERATED_FAILURES: u32 = 4;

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
        let mut failures = 0;
        loop {
            for order in inbox.receive(Some(CHECK)) {
                match order {
                    Order::Install(layout) => wanted = Some(layout),
                    Order::Leave => return,
                    Order::Remove => {
                        if let Some(Err(error)) = fence.map(Fence::remove) {
                            tracing::warn!("can't remove the fence: {error}");
                        }
                        return;
                    }
                }
            }
            // A node that may hold no VIP needs no fence, and no privilege.
            let Some(layout) = wanted.as_ref().filter(|layout| !layout.timings.is_empty()) else { continue };

            match self.install(&mut fence, layout) {
                Ok(anew) => {
                    failures = 0;
                    self.troubles.set(Topic::Fence, None);
                    if anew && installed.is_some() {
                        tracing::warn!("another program removed part of the fence; it is restored");
                    }
                    if anew || installed != wanted {
                        installed.clone_from(&wanted);
                        self.leases.post(Input::Fence { installed: installed.clone(), anew });
                        std::thread::sleep(PAUSE);
                    }
                }
                Err(_) if installed.is_some() && failures < TOLERATED_FAILURES => failures += 1,
                Err(trouble) => {
                    self.troubles.set(Topic::Fence, Some(trouble));
                    if installed.take().is_some() {
                        self.leases.post(Input::Fence { installed: None, anew: false });
                    }
                }
            }
        }
    }

    fn install(&mut self, fence: &mut Option<Fence>, layout: &Layout) -> Result<bool, String> {
        let fence = match fence {
            Some(fence) => fence,
            None => fence.insert(
                Features::detect()
                    .and_then(|has| Fence::new(&self.cluster, self.secret, has))
                    .map_err(explain)?,
            ),
        };
        let anew = fence.install(layout).map_err(explain)?;
        self.gate.check().map_err(|_| {
            "the fence's commands are dropped on the way, so this node holds no VIP. \
             Let the firewall accept UDP from 127.0.0.1 to 127.0.0.1 on lo."
        })?;
        Ok(anew)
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
