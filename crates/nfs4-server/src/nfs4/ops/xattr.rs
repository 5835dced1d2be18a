//! GETXATTR, SETXATTR, LISTXATTRS and REMOVEXATTR (RFC 8276).

use nfs4_export::XattrMode;
use nfs4_wire::{
    GetXattrArgs, GetXattrResult, ListXattrsArgs, ListXattrsResult, RemoveXattrArgs, SetXattrArgs,
    SetXattrOption, Status,
};

use super::change_info;
use crate::nfs4::compound::Compound;
use crate::request::Outcome;

/// A cookie, a count of names and the end flag.
const EMPTY_LISTING_BYTES: usize = 16;

impl Compound<'_> {
    pub(crate) async fn getxattr(&mut self, args: GetXattrArgs) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let value = self
            .exports
            .get_xattr(caller, &node, &args.name, may_wait)?
            .into();
        self.reply.put(&GetXattrResult { value });
        Ok(())
    }

    pub(crate) async fn setxattr(&mut self, args: SetXattrArgs) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let mode = match args.option {
            SetXattrOption::EITHER => XattrMode::Either,
            SetXattrOption::CREATE => XattrMode::Create,
            SetXattrOption::REPLACE => XattrMode::Replace,
            _ => return Err(Status::INVAL.into()),
        };
        let changing = self
            .recall_for_attribute_change(&node, &node, self.client_id(), may_wait)
            .await?;
        let (change, flush) =
            self.exports
                .set_xattr(caller, &node, &args.name, &args.value, mode, may_wait)?;
        drop(changing);
        flush.await?;
        self.reply.put(&change_info(change));
        Ok(())
    }

    pub(crate) async fn removexattr(&mut self, args: RemoveXattrArgs) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let changing = self
            .recall_for_attribute_change(&node, &node, self.client_id(), may_wait)
            .await?;
        let (change, flush) = self
            .exports
            .remove_xattr(caller, &node, &args.name, may_wait)?;
        drop(changing);
        flush.await?;
        self.reply.put(&change_info(change));
        Ok(())
    }

    pub(crate) async fn listxattrs(&mut self, args: ListXattrsArgs) -> Outcome {
        let (caller, node, may_wait) = self.current_on_worker().await?;
        let keys = self
            .exports
            .list_xattrs(caller, &node, args.cookie, may_wait)?;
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
