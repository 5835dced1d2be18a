//! ACCESS (RFC 8881 section 18.1).

use nfs4_export::Rights;
use nfs4_wire::flags::access;

use super::*;

impl Compound<'_> {
    pub(crate) async fn access(&mut self, args: AccessArgs) -> Outcome {
        let current = self.current()?;
        let defined = match self.minor() {
            0 | 1 => !(access::XAREAD | access::XAWRITE | access::XALIST),
            _ => u32::MAX,
        };
        let node = self.disk.node(current).await?;
        let asked = Rights::from_bits_truncate(args.access & defined);
        let (exports, recent) = (self.exports, self.disk.recent_status());
        let check = |wait| exports.access_with(&current.caller, &node, asked, recent, wait);
        let answer = self.disk.call(current, check).await?;
        self.reply.put(&AccessResult {
            supported: answer.supported.bits(),
            access: answer.granted.bits(),
        });
        Ok(())
    }
}
