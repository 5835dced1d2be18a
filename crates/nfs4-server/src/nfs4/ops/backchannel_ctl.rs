//! BACKCHANNEL_CTL (RFC 8881 section 18.33).

use super::*;

impl Compound<'_> {
    pub(crate) fn backchannel_ctl(&mut self, args: &BackchannelCtlArgs) -> Outcome {
        // As in knfsd, a session's callbacks use no RPCSEC_GSS (RFC 8881 section 18.33.3).
        let is_gss = |security: &CallbackSecurity| matches!(security, CallbackSecurity::Gss(_));
        require(!args.callback_security.iter().any(is_gss), Status::NOENT)?;
        self.sequencing.slot()?.channel().calls.control(args);
        Ok(())
    }
}
