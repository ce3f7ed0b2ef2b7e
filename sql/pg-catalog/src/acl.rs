//! Access lists in the text form of `aclitem`: `grantee=privileges/grantor`.

use drumlin_catalog::{Acl, AclItem, Oid, PUBLIC, Privileges};
use drumlin_syntax::{ObjectKind, split_list};
use drumlin_types::{Result, error};

use crate::Viewpoint;

/// The owner's item first, then the grants.
pub(crate) fn items(acl: &Acl, owner: Oid, kind: ObjectKind) -> impl Iterator<Item = AclItem> {
    let own =
        AclItem { grantee: owner, grantor: owner, privileges: Privileges::all(kind), grantable: Privileges::NONE };
    std::iter::once(own).chain(acl.items().iter().cloned())
}

/// The name of each privilege in an item, and whether it may be passed on.
pub(crate) fn privileges(item: &AclItem) -> impl Iterator<Item = (&'static str, bool)> + use<> {
    let (held, grantable) = (item.privileges, item.grantable);
    let held = Privileges::NAMES.into_iter().filter(move |(privilege, ..)| held.contains(*privilege));
    held.map(move |(privilege, name, _)| (name, grantable.contains(privilege)))
}

impl Viewpoint {
    /// `None` until something is granted.
    pub(crate) fn acl(&self, acl: &Acl, owner: Oid, kind: ObjectKind) -> Option<Vec<String>> {
        (!acl.items().is_empty()).then(|| items(acl, owner, kind).map(|item| self.acl_item(&item)).collect())
    }

    /// For a list that has no owner.
    pub(crate) fn grants(&self, acl: &Acl) -> Option<Vec<String>> {
        (!acl.items().is_empty()).then(|| acl.items().iter().map(|item| self.acl_item(item)).collect())
    }

    pub(crate) fn acl_item(&self, item: &AclItem) -> String {
        let role = |oid| match self.role_name(oid).unwrap_or_default() {
            name if name.chars().all(|letter| letter.is_alphanumeric() || letter == '_') => name.to_owned(),
            name => format!("\"{}\"", name.replace('"', "\"\"")),
        };
        let mut letters = String::new();
        for (privilege, _, letter) in Privileges::NAMES.into_iter().filter(|(one, ..)| item.privileges.contains(*one)) {
            letters.push(letter);
            letters.extend(item.grantable.contains(privilege).then_some('*'));
        }
        format!("{}={letters}/{}", role(item.grantee), role(item.grantor))
    }

    pub(crate) fn parse_acl_item(&self, text: &str) -> Result<AclItem> {
        let mut is_quoted = false;
        let pieces = text.split(|letter| {
            is_quoted ^= letter == '"';
            !is_quoted && matches!(letter, '=' | '/')
        });
        let malformed = || error!(INVALID_TEXT_REPRESENTATION, "invalid access privilege: \"{text}\"");
        let [grantee, letters, grantor] = pieces.collect::<Vec<_>>()[..] else { return Err(malformed()) };
        let role = |name: &str| match name {
            "" => Ok(PUBLIC),
            _ if name.starts_with('"') => self.find_role(&split_list(name, ',').ok_or_else(malformed)?.concat()),
            _ => self.find_role(name),
        };
        let with = |suffix: &str| {
            let named =
                Privileges::NAMES.into_iter().filter(|(.., letter)| letters.contains(&format!("{letter}{suffix}")));
            named.fold(Privileges::NONE, |all, (privilege, ..)| all | privilege)
        };
        Ok(AclItem { grantee: role(grantee)?, grantor: role(grantor)?, privileges: with(""), grantable: with("*") })
    }
}
