// Compiled, never run: the types are found from CommonJS too.

import raftsidecar = require("raftsidecar");
import testing = require("raftsidecar/testing");

export async function firstClient(): Promise<raftsidecar.Sidecar> {
  const cluster: testing.TestCluster = await testing.startCluster();
  return raftsidecar.connect({ socket: cluster.nodes[0].socket });
}
