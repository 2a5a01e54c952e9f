//! A host that is not in the cluster file changes nothing, and learns no secret.

use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context as _, Result};
use bowline_e2e::lab;
use bowline_lab::{Cluster, Frame, Host, Node, Role, Switch};
use rand::rngs::StdRng;
use rand::{Rng as _, RngExt as _, SeedableRng as _};

use crate::watch::{AFTERMATH, STEADY_LEASE, Watch, wait_until_whole};

const PORT: u16 = 6744;

/// A cluster, with the datagrams that its agents sent while they met and chose a holder.
fn overheard(lease: &str) -> Result<(Cluster, Vec<Vec<u8>>)> {
    let cluster = lab()?.dual_stack().lease(lease).build()?;
    let capture = cluster.network().capture()?;
    cluster.start()?;
    wait_until_whole(&cluster)?;
    let frames = capture.finish()?;
    let datagrams = frames.iter().filter_map(Frame::udp).filter(|(_, to, _)| to.port() == PORT);
    let datagrams: Vec<_> = datagrams.map(|(_, _, payload)| payload.to_vec()).collect();
    assert!(!datagrams.is_empty());
    Ok((cluster, datagrams))
}

/// Sends each datagram to every node over IPv4 and IPv6, from ever new ports.
fn send(from: &Host, nodes: &[Node], datagrams: &[Vec<u8>]) -> Result<()> {
    let targets: Vec<SocketAddr> =
        nodes.iter().flat_map(|node| [(node.ipv4(), PORT).into(), (node.ipv6(), PORT).into()]).collect();
    from.run(|| {
        for burst in datagrams.chunks(20) {
            let sockets = [UdpSocket::bind("0.0.0.0:0")?, UdpSocket::bind("[::]:0")?];
            for (datagram, target) in
                burst.iter().flat_map(|datagram| targets.iter().map(move |to| (datagram, to)))
            {
                sockets[usize::from(target.is_ipv6())].send_to(datagram, target)?;
            }
        }
        Ok(())
    })
}

fn resident_kib(node: &Node) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", node.agent()?.id()))?;
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next());
    Ok(field.context("no RssAnon")?.parse()?)
}

#[test]
fn garbage_replays_and_floods_change_nothing_and_grow_neither_memory_nor_the_log() -> Result<()> {
    let (cluster, genuine) = overheard(STEADY_LEASE)?;
    let stranger = cluster.network().add_host("stranger")?;
    let nodes = cluster.nodes();
    let watch = Watch::new(&cluster)?;
    let mut random = StdRng::seed_from_u64(1);
    let mut flood = || {
        let datagrams = (0..20_000).map(|index| {
            let mut datagram = genuine[random.random_range(..genuine.len())].clone();
            let at = random.random_range(..datagram.len());
            match index % 5 {
                0 => {}
                1 => datagram[at] ^= 1 << random.random_range(0..8),
                2 => datagram.truncate(at),
                3 => random.fill_bytes(&mut datagram[at..]),
                _ => {
                    datagram.resize(random.random_range(0..2000), 0);
                    random.fill_bytes(&mut datagram);
                }
            }
            datagram
        });
        send(&stranger, &nodes, &datagrams.collect::<Vec<_>>())
    };

    // The first flood fills whatever is bounded.
    flood()?;
    let memory = nodes.iter().map(resident_kib).collect::<Result<Vec<_>>>()?;
    flood()?;
    flood()?;
    for (node, before) in nodes.iter().zip(memory) {
        assert!(
            resident_kib(node)? < before + 512,
            "{node} grew from {before} to {} KiB",
            resident_kib(node)?
        );
        assert!(node.log()?.lines().count() < 100);
        let status = node.wait_for_status("every voter", |status| status["quorum"]["reachable"] == 3)?;
        assert!(status["counters"]["rejected_datagrams"].as_u64() > Some(1000), "{status:?}");
        assert!(nodes.iter().all(|node| status.node(node.name())["cloned"] == false), "{status:?}");
    }
    watch.finish_unmoved()
}

#[test]
fn replays_neither_revive_dead_voters_nor_pass_for_a_clone() -> Result<()> {
    let (cluster, genuine) = overheard("200ms")?;
    let stranger = cluster.network().add_host("stranger")?;
    let watch = Watch::new(&cluster)?;
    let survivor = cluster.holder()?;
    let dead = cluster.others(&survivor);
    dead.iter().try_for_each(Node::kill)?;
    // After a restart it has no memory of having seen these datagrams.
    survivor.kill()?;
    survivor.start()?;
    watch.wait_until_nobody_answers()?;
    for _ in 0..5 {
        send(&stranger, std::slice::from_ref(&survivor), &genuine)?;
        assert_eq!(survivor.status()?["quorum"]["reachable"], 1);
        watch.assert_silence(Duration::from_millis(200))?;
    }

    dead.iter().try_for_each(Node::start)?;
    wait_until_whole(&cluster)?;
    send(&stranger, &cluster.nodes(), &genuine)?;
    let status = survivor.status()?;
    assert!(dead.iter().all(|node| status.node(node.name())["cloned"] == false), "{status:?}");
    watch.finish().map(drop)
}

#[test]
fn an_agent_that_lists_itself_is_not_heard() -> Result<()> {
    let cluster = lab()?.lease(STEADY_LEASE).start()?;
    let watch = Watch::new(&cluster)?;
    let stranger = cluster.add_node("stranger", Switch::First)?;
    let mut file = cluster.file();
    file.nodes[0].key = stranger.entry(Role::ControlPlane).key;
    stranger.configure(&file)?;
    stranger.start()?;
    watch.observer.watch(2 * AFTERMATH)?;
    assert_eq!(stranger.status()?["quorum"]["reachable"], 1);
    watch.finish_unmoved()
}

#[test]
fn the_private_key_is_in_no_output_no_other_file_and_no_frame() -> Result<()> {
    let cluster = lab()?.build()?;
    let capture = cluster.network().capture()?;
    cluster.start()?;
    let node = cluster.holder()?;
    let key_file = node.state_dir().join("key");
    let line = fs::read_to_string(&key_file)?;
    let text = line.trim().split_once(':').context("the key has no prefix")?.1;
    let key: bowline_core::key::PrivateKey = text.parse()?;

    let mut outputs = Vec::new();
    let mut run = |arguments: &[&str]| {
        let output = node.output(node.command(arguments))?;
        outputs.extend([output.stdout, output.stderr]);
        anyhow::Ok(output.status.code())
    };
    for arguments in [&["status"][..], &["status", "--format", "json"], &["keygen"]] {
        run(arguments)?;
    }
    node.terminate()?;
    // Two slips that tempt a program to quote a file: the key for the cluster file, and a damaged key.
    node.configure(&line)?;
    assert_eq!(run(&["agent"])?, Some(2));
    node.configure(&cluster.file())?;
    fs::write(&key_file, format!("{} oops\n", line.trim()))?;
    assert_eq!(run(&["agent"])?, Some(2));

    outputs.push(node.log()?.into());
    outputs.extend(capture.finish()?.into_iter().map(|frame| frame.bytes));
    fs::remove_file(key_file)?;
    for entry in fs::read_dir(node.state_dir())? {
        outputs.push(fs::read(entry?.path())?);
    }
    for output in outputs {
        let has = |secret: &[u8]| output.windows(secret.len()).any(|window| window == secret);
        assert!(!has(&text.as_bytes()[..16]) && !has(key.as_bytes()), "{}", String::from_utf8_lossy(&output));
    }
    Ok(())
}
