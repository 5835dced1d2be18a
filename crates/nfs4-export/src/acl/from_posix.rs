//! Showing POSIX ACLs as an NFSv4 ACL.

use super::{Ace, Inheritance, Mask, PosixAcl, StoredAcl, Who};

const ANYONE_MAY: Mask = Mask::READ_ATTRIBUTES
    .union(Mask::READ_ACL)
    .union(Mask::SYNCHRONIZE);
const OWNER_MAY: Mask = Mask::WRITE_ATTRIBUTES.union(Mask::WRITE_ACL);

impl StoredAcl {
    pub fn to_aces(&self, is_directory: bool) -> Vec<Ace> {
        let access = (&self.access, Inheritance::empty());
        let default = self.default.as_ref().map(|acl| (acl, Inheritance::all()));
        let mut aces = Vec::new();
        for (acl, inheritance) in [access].into_iter().chain(default) {
            for (allows, who, permissions) in rules(acl) {
                let implied = match (allows, who) {
                    (false, _) => Mask::empty(),
                    (true, Who::Owner) => ANYONE_MAY | OWNER_MAY,
                    (true, _) => ANYONE_MAY,
                };
                aces.push(Ace {
                    allows,
                    who,
                    mask: Mask::of_permissions(permissions, is_directory) | implied,
                    inheritance,
                });
            }
        }
        aces
    }
}

/// POSIX stops at the first class that matches and NFSv4 goes on. So each class gets a denial of the
/// rights that it lacks and a later class has.
fn rules(acl: &PosixAcl) -> Vec<(bool, Who, u16)> {
    let mask = acl.mask.unwrap_or(7);
    let users = acl.users.iter();
    let users = users.map(|(&uid, has)| (Who::User(uid), has & mask));
    let groups = acl.groups.iter();
    let groups = [(Who::OwningGroup, acl.owning_group & mask)]
        .into_iter()
        .chain(groups.map(|(&gid, has)| (Who::Group(gid), has & mask)));
    let after_users = groups.clone().fold(acl.other, |all, (_, has)| all | has);
    let after_owner = users.clone().fold(after_users, |all, (_, has)| all | has);

    let mut rules = vec![
        (false, Who::Owner, after_owner & !acl.owner),
        (true, Who::Owner, acl.owner),
    ];
    for (user, has) in users {
        rules.extend([(false, user, after_users & !has), (true, user, has)]);
    }
    // A member of several groups gets what any of them has, so their denials come last.
    rules.extend(groups.clone().map(|(group, has)| (true, group, has)));
    rules.extend(groups.map(|(group, has)| (false, group, acl.other & !has)));
    rules.push((true, Who::Everyone, acl.other));
    rules.retain(|&(allows, _, permissions)| allows || permissions != 0);
    rules
}
