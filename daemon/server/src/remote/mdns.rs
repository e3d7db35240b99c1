//! Announces the listener on the local network. It tells the machine's name and the port, and
//! nothing that a client may trust.

use std::net::SocketAddr;
use std::time::Duration;

use clauded_proto::MDNS_SERVICE;
use mdns_sd::{Error, IfKind, ServiceDaemon, ServiceInfo};

use super::names;

const GOODBYE: Duration = Duration::from_secs(1);

pub(super) struct Announcement {
    responder: ServiceDaemon,
    name: String,
}

impl Announcement {
    pub(super) fn start(bound: SocketAddr) -> Result<Self, Error> {
        let (machine, ip) = (names::machine(), bound.ip());
        // The system's own responder may hold `MACHINE.local`, and must not be contested.
        let host = format!("{machine}-clauded.local.");
        let version = [("version", env!("CARGO_PKG_VERSION"))];
        let mut service =
            ServiceInfo::new(MDNS_SERVICE, &machine, &host, (), bound.port(), &version[..])?
                .enable_addr_auto();
        service.set_interfaces(vec![match ip.is_unspecified() {
            false => IfKind::Addr(ip),
            true if ip.is_ipv4() => IfKind::IPv4,
            true => IfKind::All,
        }]);
        let name = service.get_fullname().to_owned();
        let announcement = Self { responder: ServiceDaemon::new()?, name };
        announcement.responder.register(service).map(|()| announcement)
    }

    pub(super) async fn end(self) {
        if let Ok(withdrawn) = self.responder.unregister(&self.name) {
            let _ = tokio::time::timeout(GOODBYE, withdrawn.recv_async()).await;
        }
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        // Its thread would go on otherwise.
        let _ = self.responder.shutdown();
    }
}
