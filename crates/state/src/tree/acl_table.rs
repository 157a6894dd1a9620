//! Each distinct ACL is stored once, for as long as a node uses it.

use ahash::HashMap;
use proto::Acl;

use super::map::Map;
use crate::acl::AclList;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct AclId(pub u32);

impl AclId {
    /// Has no entry in the table.
    pub const OPEN: Self = Self(0);
}

/// The writer's side of the table. Readers have only the lists by id.
#[derive(Default)]
pub(super) struct AclUsage {
    ids: HashMap<AclList, AclId>,
    users: HashMap<AclId, u64>,
    last_id: u32,
}

impl AclUsage {
    pub fn acquire(&mut self, lists: &mut Map<AclList>, acl: &[Acl]) -> AclId {
        if acl == Acl::OPEN {
            return AclId::OPEN;
        }
        if let Some(&id) = self.ids.get(acl) {
            self.share(id);
            return id;
        }
        let list = AclList::from(acl);
        let id = self.add(lists, list.clone());
        self.ids.insert(list, id);
        id
    }

    /// An entry with one user, which `acquire` does not hand out.
    pub fn add(&mut self, lists: &mut Map<AclList>, list: AclList) -> AclId {
        let id = loop {
            self.last_id = self.last_id.wrapping_add(1).max(1);
            if !self.is_used(AclId(self.last_id)) {
                break AclId(self.last_id);
            }
        };
        lists.put(id.0.into(), "", list.into());
        self.users.insert(id, 1);
        id
    }

    pub fn share(&mut self, id: AclId) {
        if id != AclId::OPEN {
            *self.users.get_mut(&id).expect("a shared ACL is in use") += 1;
        }
    }

    pub fn release(&mut self, lists: &mut Map<AclList>, id: AclId) {
        if id == AclId::OPEN {
            return;
        }
        let users = self.users.get_mut(&id).expect("a released ACL is in use");
        *users -= 1;
        if *users == 0 {
            self.users.remove(&id);
            let list = lists.get(id.0.into(), "").expect("an ACL in use is listed").head();
            if self.ids.get(list) == Some(&id) {
                self.ids.remove(list);
            }
            lists.remove(id.0.into(), "");
        }
    }

    fn is_used(&self, id: AclId) -> bool {
        self.users.contains_key(&id)
    }
}
