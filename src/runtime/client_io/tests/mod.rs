mod sockets;
mod waiting;
