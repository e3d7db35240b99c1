//! The methods that decide who gets in, which need the devices, the listener and the caller.

use std::net::SocketAddr;
use std::sync::Arc;

use clauded_proto::{
    ApiError, Device, DeviceScope, DeviceSelfResponse, ErrorCode, Home, Invitation, InviteParams,
    LOGIN_FRAGMENT, RevokeParams,
};

use crate::devices::Devices;
use crate::guard::Peer;
use crate::remote::Remote;
use crate::{DaemonError, scopes};

#[derive(Clone)]
pub(crate) struct Access {
    pub(crate) devices: Arc<Devices>,
    pub(crate) remote: Arc<Remote>,
    loopback: SocketAddr,
}

impl Access {
    pub(crate) fn load(home: &Home, loopback: SocketAddr) -> Result<Self, DaemonError> {
        let (devices, remote) = (Devices::load(home)?.into(), Remote::load(home)?.into());
        Ok(Self { devices, remote, loopback })
    }

    pub(crate) async fn invite(&self, params: InviteParams) -> Result<Invitation, ApiError> {
        let (fingerprint, addresses) = match self.remote.status().await {
            status if !params.local => (status.fingerprint, status.addresses),
            _ => (None, Vec::new()),
        };
        let (code, expires_at) = self.devices.invite(params)?;
        let link = |address: &String| format!("https://{address}{LOGIN_FRAGMENT}{code}");
        let urls = addresses.iter().map(link).collect();
        let local_url = format!("http://{}{LOGIN_FRAGMENT}{code}", self.loopback);
        Ok(Invitation { code, expires_at, fingerprint, addresses, urls, local_url })
    }

    pub(crate) fn revoke(&self, params: RevokeParams, caller: &Peer) -> Result<Device, ApiError> {
        match (params.device_id, &caller.device) {
            (Some(named), None) => self.devices.revoke(named.as_str()),
            (None, None) => {
                Err(ErrorCode::InvalidParams.with("the owner is no device; give a deviceId"))
            }
            (Some(named), Some(own)) if named != own.id && named.as_str() != own.name => {
                Err(scopes::refusal(own.scope, "revoking another device", DeviceScope::Owner))
            }
            (_, Some(own)) => self.devices.revoke(own.id.as_str()),
        }
    }
}

impl From<Peer> for DeviceSelfResponse {
    fn from(Peer { device, .. }: Peer) -> Self {
        Self {
            device_id: device.as_ref().map(|it| it.id.clone()),
            name: device.as_ref().map(|it| it.name.clone()),
            scope: device.map_or(DeviceScope::Owner, |it| it.scope),
        }
    }
}
