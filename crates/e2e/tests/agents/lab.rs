//! The lab itself, with addresses added by hand: a probe that can't see a fault proves nothing.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use bowline_lab::plan::{vip4, vip6};
use bowline_lab::{Host, Network, wait_until};

fn network() -> Result<(Network, [Host; 3])> {
    let network = Network::new()?;
    let hosts = [network.add_host("a")?, network.add_host("b")?, network.add_host("client")?];
    Ok((network, hosts))
}

#[test]
fn the_observer_sees_a_second_holder_that_is_cut_off_or_partitioned() -> Result<()> {
    for vip in [vip4(0), vip6(0)] {
        for cut_off in [true, false] {
            let (network, [a, b, client]) = network()?;
            if cut_off {
                b.cut_off()?
            } else {
                network.partition(&[&b], &[&a, &client])?
            }
            a.add_address(vip)?;
            let observer = network.observe(&[vip])?;
            b.add_address(vip)?;
            wait_until("an overlap", || Ok(observer.timeline().time_with_two_holders() > Duration::ZERO))?;
            assert!(!b.reaches(client.ipv4())?);
        }
    }
    Ok(())
}

#[test]
fn the_observer_takes_no_quick_handover_for_two_holders() -> Result<()> {
    let (network, [a, b, _]) = network()?;
    for vip in [vip4(0), vip6(0)] {
        a.add_address(vip)?;
        let observer = network.observe_every(Duration::from_micros(300), &[vip])?;
        for (from, to) in [(&a, &b), (&b, &a)].repeat(25) {
            wait_until("an answer", || Ok(observer.timeline().holders(vip).last() == Some(&from.name())))?;
            from.remove_address(vip)?;
            to.add_address(vip)?;
        }
        let timeline = observer.finish()?;
        assert_eq!(timeline.overlaps(), [], "{timeline}");
        assert!(timeline.holders(vip).len() >= 50, "{timeline}");
    }
    Ok(())
}

#[test]
fn the_client_reports_an_outage_and_who_answered() -> Result<()> {
    const OUTAGE: Duration = Duration::from_millis(100);
    let (_network, [a, _, client]) = network()?;
    for address in [a.ipv4(), a.ipv6()] {
        let probe = client.probe(address)?;
        probe.wait_for_answer_from(&a)?;
        a.cut_off()?;
        std::thread::sleep(OUTAGE);
        a.reconnect()?;
        assert_eq!(probe.wait_for_answer()?, "a");
        assert!(probe.finish()?.longest_gap() >= OUTAGE);
    }
    Ok(())
}

#[test]
fn a_power_cycle_keeps_the_disk_and_addresses_and_nothing_else() -> Result<()> {
    let (_network, [a, _, client]) = network()?;
    a.add_address(vip4(0))?;
    std::fs::write(a.disk().join("file"), "kept")?;
    let mut sleep = Command::new("sleep");
    sleep.arg("600");
    // Started from a thread that ends at once, which must not end the program.
    let sleeper = std::thread::scope(|scope| scope.spawn(|| a.spawn("sleep", sleep)).join().unwrap())?;
    wait_until("a to be reached", || client.reaches(a.ipv4()))?;
    assert_eq!(sleeper.exit_status()?, None);

    a.power_off()?;
    assert!(sleeper.exit_status()?.is_some());
    assert!(!client.reaches(a.ipv4())?);

    a.power_on()?;
    wait_until("a to be back", || Ok(client.reaches(a.ipv4())? && client.reaches(a.ipv6())?))?;
    assert!(!a.has_address(vip4(0))?);
    assert_eq!(std::fs::read_to_string(a.disk().join("file"))?, "kept");
    Ok(())
}

#[test]
fn partitions_and_loss_spare_other_hosts_and_heal() -> Result<()> {
    let (network, [a, b, client]) = network()?;
    let pod = network.add_pod(&b)?;
    let faults: [&dyn Fn() -> Result<()>; 3] =
        [&|| network.partition(&[&a], &[&b]), &|| network.block(&[&a], &[&b]), &|| {
            network.lose(99, &[&a, &b])
        }];
    for fault in faults {
        wait_until("the pod to reach a", || Ok(pod.reaches(a.ipv4())? && pod.reaches(a.ipv6())?))?;
        fault()?;
        assert!(!(pod.reaches(a.ipv4())? && pod.reaches(a.ipv6())?));
        wait_until(
            "the client to reach both",
            || Ok(client.reaches(a.ipv4())? && client.reaches(b.ipv6())?),
        )?;
        network.heal()?;
    }
    Ok(())
}
