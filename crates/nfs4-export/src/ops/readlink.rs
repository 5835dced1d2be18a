//! READLINK.

use super::*;

impl Exports {
    pub fn readlink(&self, node: &Node, may_wait: MayWait) -> Result<Vec<u8>> {
        may_wait.check();
        if node.file_type() != FileType::Symlink {
            return Err(Error::WrongType);
        }
        node.status()?;
        Ok(fs::readlinkat(node.fd(), c"", Vec::new())?.into_bytes())
    }
}
