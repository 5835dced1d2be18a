//! LISTXATTRS (RFC 8276).

use super::*;

/// A cookie, a count of names and the end flag.
const EMPTY_LISTING_BYTES: usize = 16;

impl Compound<'_> {
    pub(crate) async fn listxattrs(&mut self, args: ListXattrsArgs) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let exports = self.exports;
        let keys = exports.list_xattrs(caller, &node, args.cookie, may_wait)?;
        let mut page = ListXattrsResult {
            cookie: args.cookie,
            names: Vec::new(),
            eof: true,
        };
        let mut size = EMPTY_LISTING_BYTES;
        let room = self.reply_space().min(args.max_count as usize);
        for key in keys {
            size += 4 + key.key.len().next_multiple_of(4);
            if size > room {
                page.eof = false;
                break;
            }
            page.cookie = key.cookie;
            page.names.push(key.key.into());
        }
        if page.names.is_empty() && size > room {
            self.require_reply_space(size)?;
            return Err(Status::TOOSMALL.into());
        }
        self.reply.put(&page);
        Ok(())
    }
}
