//! Where each kind of request is answered.

use proto::OpCode;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Read,
    SetWatches,
    Write,
    /// Answered on arrival, ahead of earlier requests.
    Credential,
    Unknown,
}

#[inline]
pub fn route(opcode: OpCode) -> Route {
    use OpCode::*;
    match opcode {
        Ping | Exists | GetData | GetChildren | GetChildren2 | GetAcl | MultiRead | GetEphemerals
        | GetAllChildrenNumber | WhoAmI | AddWatch | CheckWatches | RemoveWatches => Route::Read,
        SetWatches | SetWatches2 => Route::SetWatches,
        Create | Create2 | CreateContainer | CreateTtl | Delete | SetData | SetAcl | Multi | Reconfig
        | Sync | CloseSession => Route::Write,
        Auth | Sasl => Route::Credential,
        CreateSession | DeleteContainer | Check | Error => Route::Unknown,
    }
}
