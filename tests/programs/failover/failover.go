// The steps that tests/applications/clients.py describes, with go-zookeeper.
package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
)

// The library keeps its table of codes to itself.
var codes = map[error]int{zk.ErrNoAuth: -102, zk.ErrBadVersion: -103}

func main() {
	root := os.Args[2]
	open := zk.WorldACL(zk.PermAll)
	servers := strings.Split(os.Args[1], ",")
	conn, events, err := zk.Connect(servers, 30*time.Second, zk.WithEventCallback(printEvent))
	must(err)
	for (<-events).State != zk.StateHasSession {
	}
	must(conn.AddAuth("digest", []byte("ann:secret")))
	_, err = conn.Create(root+"/alive", nil, zk.FlagEphemeral, open)
	must(err)
	_, err = conn.Create(root+"/guarded", nil, 0, zk.AuthACL(zk.PermAll))
	must(err)
	_, _, _, err = conn.GetW(root + "/data")
	must(err)
	_, _, _, err = conn.ChildrenW(root + "/parent")
	must(err)
	_, _, stop, err := conn.ExistsW(root + "/stop")
	must(err)
	fmt.Println("ready")

	for number := 0; len(stop) == 0; number++ {
		_, err = conn.Multi(
			&zk.CreateRequest{Path: fmt.Sprint(root, "/writes/", number), Acl: open},
			&zk.SetDataRequest{Path: root + "/guarded", Version: -1},
		)
		if isConnectionLoss(err) {
			fmt.Println("unknown", number)
		} else {
			must(err)
			fmt.Println("wrote", number)
		}
		time.Sleep(20 * time.Millisecond)
	}

	results, _ := conn.Multi(
		&zk.DeleteRequest{Path: root + "/data", Version: -1},
		&zk.CheckVersionRequest{Path: root + "/guarded", Version: 1},
	)
	fmt.Println("refused multi", codes[results[1].Error])
	_, _, err = conn.Get(root + "/foreign")
	fmt.Println("refused read", codes[err])
	conn.Close()
}

func printEvent(event zk.Event) {
	if event.Type != zk.EventSession {
		fmt.Println("event", int(event.Type), event.Path)
	} else if event.State == zk.StateHasSession {
		fmt.Println("connected")
	}
}

func isConnectionLoss(err error) bool {
	var socket *net.OpError
	return err == zk.ErrConnectionClosed || err == zk.ErrNoServer || errors.As(err, &socket)
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
