//! Text that the four-letter words and the HTTP commands share.

use proto::OpCode;

pub(super) const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests";

/// Replaces control characters, so that a path or a setting cannot add lines to a reply.
pub(super) fn one_line(text: &str) -> String {
    text.replace(char::is_control, "?")
}

pub(super) fn abbreviation(opcode: OpCode) -> &'static str {
    use OpCode::*;
    match opcode {
        Ping => "PING",
        CreateSession => "SESS",
        CloseSession => "CLOS",
        Create | Create2 | CreateContainer | CreateTtl => "CREA",
        Delete | DeleteContainer => "DELE",
        SetData => "SETD",
        SetAcl => "SETA",
        GetData => "GETD",
        GetAcl => "GETA",
        GetChildren | GetChildren2 => "GETC",
        GetAllChildrenNumber => "GETACN",
        GetEphemerals => "GETE",
        Exists => "EXIS",
        Sync => "SYNC",
        Check => "CHEC",
        Multi => "MULT",
        MultiRead => "MLTR",
        Reconfig => "RECO",
        SetWatches => "SETW",
        SetWatches2 => "STW2",
        AddWatch => "ADDW",
        CheckWatches => "CHKW",
        RemoveWatches => "REMW",
        WhoAmI => "HOMI",
        _ => "NA",
    }
}
