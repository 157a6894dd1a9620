// The steps that tests/applications/clients.py describes, with node-zookeeper-client.
const { once } = require("events");
const { setTimeout: sleep } = require("timers/promises");
const { promisify } = require("util");
const { ACL, CreateMode, Event, Exception, State, createClient } = require("node-zookeeper-client");

const [servers, root] = process.argv.slice(2);
const client = createClient(servers, { sessionTimeout: 30000 });
const call = (object, method, ...args) => promisify(object[method]).call(object, ...args);
let stopping = false;

function print(event) {
  console.log(`event ${event.type} ${event.path}`);
  stopping ||= event.type === Event.NODE_CREATED;
}

async function main() {
  client.on("connected", () => console.log("connected"));
  client.addAuthInfo("digest", Buffer.from("ann:secret"));
  client.connect();
  await once(client, "connected");
  await call(client, "create", `${root}/alive`, CreateMode.EPHEMERAL);
  await call(client, "create", `${root}/guarded`, ACL.CREATOR_ALL_ACL);
  await call(client, "getData", `${root}/data`, print);
  await call(client, "getChildren", `${root}/parent`, print);
  await call(client, "exists", `${root}/stop`, print);
  console.log("ready");

  for (let number = 0; !stopping; number++) {
    // After a reconnect, this client sends its credentials behind the requests that have waited.
    if (client.getState() !== State.SYNC_CONNECTED) await once(client, "connected");
    const multi = client.transaction();
    multi.create(`${root}/writes/${number}`).setData(`${root}/guarded`, null, -1);
    try {
      await call(multi, "commit");
      console.log(`wrote ${number}`);
    } catch (error) {
      if (error.code !== Exception.CONNECTION_LOSS) throw error;
      console.log(`unknown ${number}`);
    }
    await sleep(20);
  }

  const multi = client.transaction().remove(`${root}/data`, -1).check(`${root}/guarded`, 1);
  await call(multi, "commit").catch((error) => console.log(`refused multi ${error.code}`));
  await call(client, "getData", `${root}/foreign`).catch((error) =>
    console.log(`refused read ${error.code}`),
  );
  client.close();
}

main();
