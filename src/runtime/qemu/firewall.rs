//! Keeps a guest from this machine's loopback. QEMU's user network has no setting for that, so QEMU hands each
//! frame that the guest sends to this process, which hands back those that may pass. Without it, none does.

use std::io;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use ipnet::Ipv4Net;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::command::{FROM_GUEST_SOCKET, TO_NETWORK_SOCKET};
use super::{Guest, HOST_LOOPBACK, qmp};
use crate::error::{Context, Result};

/// QEMU turns its addresses into this machine's loopback.
const USER_NETWORK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 2, 0), 24);
const RESOLVER: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 3);
const DNS_PORT: u16 = 53;
const DHCP_PORT: u16 = 67;
/// QEMU waits while we do not read, so we must never wait for it. Frames past this many are dropped.
const QUEUED_FRAMES: usize = 4096;
const LARGEST_FRAME: usize = 128 * 1024;
const BUFFER: usize = 256 * 1024;

/// Serves the guest whose directory this is, until its QEMU has gone.
pub async fn run(guest: &Guest) -> Result<()> {
    wait_for_qemu(guest).await?;
    renew_filter(guest)
        .await
        .context("cannot set up QEMU's filter")?;
    let sockets = async {
        Ok::<_, io::Error>((
            qmp::connect(&guest.dir, FROM_GUEST_SOCKET).await?,
            qmp::connect(&guest.dir, TO_NETWORK_SOCKET).await?,
        ))
    };
    let (from_guest, to_network) = sockets.await.context("cannot reach QEMU")?;
    let (passed, queue) = mpsc::channel(QUEUED_FRAMES);
    // Either ends with an error when QEMU exits.
    tokio::select! {
        _ = judge(guest, from_guest, passed) => Ok(()),
        _ = send(queue, to_network) => Ok(()),
    }
}

/// Until QEMU has made its sockets, or has exited.
async fn wait_for_qemu(guest: &Guest) -> Result<()> {
    while guest.process()?.is_some() && guest.execute("query-status").await.is_err() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// Once a firewall has died, QEMU's filter never reads from the next, so each gets a new one. The link is down
/// meanwhile, since a guest with no filter would reach everything.
async fn renew_filter(guest: &Guest) -> io::Result<()> {
    let filter = json!({"qom-type": "filter-redirector", "id": "firewall", "netdev": "net", "queue": "rx", "outdev": "from-guest", "indev": "to-network"});
    guest
        .execute_with("set_link", json!({"name": "net", "up": false}))
        .await?;
    // It is missing if the last firewall died right here.
    guest
        .execute_with("object-del", json!({"id": "firewall"}))
        .await
        .ok();
    guest.execute_with("object-add", filter).await?;
    guest
        .execute_with("set_link", json!({"name": "net", "up": true}))
        .await
        .map(drop)
}

/// Each frame comes after its length.
async fn judge(
    guest: &Guest,
    from_guest: UnixStream,
    passed: mpsc::Sender<Vec<u8>>,
) -> io::Result<()> {
    let mut frames = BufReader::with_capacity(BUFFER, from_guest);
    loop {
        let length = frames.read_u32().await? as usize;
        if length > LARGEST_FRAME {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut frame = vec![0; length];
        frames.read_exact(&mut frame).await?;
        if may_pass(&frame, |port| guest.host_ports().contains(&port)) {
            passed.try_send(frame).ok();
        }
    }
}

async fn send(mut queue: mpsc::Receiver<Vec<u8>>, to_network: UnixStream) -> io::Result<()> {
    let mut frames = BufWriter::with_capacity(BUFFER, to_network);
    while let Some(frame) = queue.recv().await {
        frames.write_u32(frame.len() as u32).await?;
        frames.write_all(&frame).await?;
        if queue.is_empty() {
            frames.flush().await?;
        }
    }
    Ok(())
}

/// Whether a QEMU in this directory was started with a firewall.
pub fn is_expected_in(dir: &Path) -> bool {
    dir.join(FROM_GUEST_SOCKET).exists()
}

fn may_pass(frame: &[u8], is_open: impl Fn(u16) -> bool) -> bool {
    let Ok(packet) = SlicedPacket::from_ethernet(frame) else {
        return false;
    };
    let destination = match &packet.net {
        Some(NetSlice::Arp(_)) => return true,
        Some(NetSlice::Ipv4(ip)) => ip.header().destination_addr(),
        _ => return false,
    };
    // A fragment has no transport here, so none gets to this machine.
    match &packet.transport {
        _ if !leads_to_loopback(destination) => true,
        // Only a SYN makes QEMU connect. The rest are answers, such as those to the owner's SSH.
        Some(TransportSlice::Tcp(tcp)) if !tcp.syn() || tcp.ack() => true,
        Some(TransportSlice::Tcp(tcp)) => match destination {
            HOST_LOOPBACK => is_open(tcp.destination_port()),
            other => other == RESOLVER && tcp.destination_port() == DNS_PORT,
        },
        Some(TransportSlice::Udp(udp)) => matches!(
            (destination, udp.destination_port()),
            (RESOLVER, DNS_PORT) | (HOST_LOOPBACK | Ipv4Addr::BROADCAST, DHCP_PORT)
        ),
        Some(TransportSlice::Icmpv4(_)) => destination == HOST_LOOPBACK,
        _ => false,
    }
}

/// Root in a guest can put any address on the wire.
fn leads_to_loopback(address: Ipv4Addr) -> bool {
    USER_NETWORK.contains(&address)
        || address.is_loopback()
        || address.is_multicast()
        || address.is_broadcast()
        || address.octets()[0] == 0
}

#[cfg(test)]
mod tests {
    use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};

    use super::*;

    fn to(address: &str) -> PacketBuilderStep<IpHeaders> {
        let address: Ipv4Addr = address.parse().unwrap();
        PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4([10, 0, 2, 15], address.octets(), 64)
    }

    fn connects(address: &str, port: u16) -> bool {
        let mut frame = Vec::new();
        to(address)
            .tcp(40_000, port, 1, 1024)
            .syn()
            .write(&mut frame, &[])
            .unwrap();
        may_pass(&frame, |port| port == 8000)
    }

    fn datagram(address: &str, port: u16) -> Vec<u8> {
        let mut frame = Vec::new();
        to(address)
            .udp(40_000, port)
            .write(&mut frame, b"hello")
            .unwrap();
        frame
    }

    #[test]
    fn no_address_of_the_loopback_is_reached_but_on_a_port_that_was_opened() {
        for address in [
            "10.0.2.2",
            "10.0.2.3",
            "10.0.2.255",
            "127.0.0.1",
            "0.0.0.0",
            "255.255.255.255",
            "224.0.0.1",
        ] {
            assert!(
                !connects(address, 5432) && !may_pass(&datagram(address, 5432), |_| false),
                "{address}"
            );
        }
        assert!(connects("10.0.2.2", 8000) && connects("203.0.113.7", 443));
    }

    #[test]
    fn names_addresses_and_answers_pass_and_what_cannot_be_judged_does_not() {
        let passes = |frame: &[u8]| may_pass(frame, |_| false);
        assert!(passes(&datagram("10.0.2.3", 53)) && passes(&datagram("255.255.255.255", 67)));
        let mut answer = Vec::new();
        to("10.0.2.2")
            .tcp(22, 40_000, 1, 1024)
            .syn()
            .ack(1)
            .write(&mut answer, &[])
            .unwrap();
        assert!(passes(&answer) && !passes(&answer[..30]));

        let mut fragment = datagram("10.0.2.3", 53);
        let flags = 20;
        fragment[flags] = 0x20;
        assert!(!passes(&fragment));
    }
}
