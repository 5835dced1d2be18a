//! Pins, which keep a file usable by handle after its last name is gone.

use super::{Error, Node, Result};
use crate::fs::PinUse;
use std::sync::atomic::Ordering::SeqCst;

/// Keeps a file usable by handle, named or not. Dropping it never waits for the disk.
#[derive(Debug)]
pub struct Pin(Node);

impl Pin {
    pub fn node(&self) -> &Node {
        &self.0
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if self.0.0.pins.fetch_sub(1, SeqCst) == 1 {
            let fs = self.0.fs();
            fs.context().budget().remove_pinned(fs.index());
        }
    }
}

impl Node {
    /// Keeps the file usable by handle even after its last name is gone. Fails with `Delay` when
    /// too many files are pinned for that purpose, and never for a file that is pinned already.
    pub fn pin_for(&self, purpose: PinUse) -> Result<Pin> {
        let (budget, file_system) = (self.fs().context().budget(), self.fs().index());
        let add_one =
            |pins| (pins != 0 || budget.permits_pin(file_system, purpose)).then_some(pins + 1);
        match self.0.pins.fetch_update(SeqCst, SeqCst, add_one) {
            Ok(0) => budget.add_pinned(file_system),
            Ok(_) => {}
            Err(_) => return Err(Error::Delay),
        }
        Ok(Pin(self.clone()))
    }

    /// Whether so few files are pinned that nobody would miss a pin that is kept a little longer.
    pub fn are_pins_plentiful(&self) -> bool {
        self.fs().context().budget().are_pins_plentiful()
    }

    /// A pin for state that has been granted.
    pub fn pin(&self) -> Result<Pin> {
        self.pin_for(PinUse::Granted)
    }
}
