//! Takes the place of failover in a build without the `etcd` feature.

use anyhow::bail;
use nfs4_server::Config;

use crate::arguments::{Etcd, MoveState, Serve};

const LACKING: &str = "--etcd: this build lacks failover; build it with `--features etcd`";

pub fn supervise(_: &Serve) -> anyhow::Result<()> {
    bail!(LACKING)
}

pub fn move_state(_: &MoveState) -> anyhow::Result<()> {
    bail!(LACKING)
}

pub fn group(_: &Etcd) -> anyhow::Result<()> {
    bail!(LACKING)
}

pub enum SupervisorLink {}

impl SupervisorLink {
    pub fn from_environment() -> anyhow::Result<Option<Self>> {
        Ok(None)
    }

    pub fn configure(&self, _: &mut Config, _group: ()) {
        match *self {}
    }

    pub fn arm_fence(&self) -> anyhow::Result<()> {
        match *self {}
    }

    pub fn report_ready(&self) -> anyhow::Result<()> {
        match *self {}
    }
}
