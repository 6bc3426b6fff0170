// Reads events with values as JSON, and writes the logs that viem makes of them.
const viem = require(`${process.env.VIEM}/_cjs/utils`);

// viem encodes neither fixed-point numbers nor functions, so it gets what they are made of.
const encodable = (field) => ({
  ...field,
  name: undefined,
  type: field.type.replace(/fixed(\d+)x\d+/, "int$1").replace("function", "bytes24"),
  components: field.components?.map(encodable),
});

function encode({ event, values }) {
  const inputs = event.inputs.map(encodable);
  const inData = (_, i) => !inputs[i].indexed;
  // Nor does it hash an indexed array or tuple, whose value here is its hash.
  const topic = (input, value) =>
    /tuple|\[/.test(input.type)
      ? value
      : viem.encodeEventTopics({ abi: [{ ...event, inputs: [input] }], args: [value] })[1];

  return {
    hash: viem.toEventSelector(event),
    topics: inputs.flatMap((input, i) => (input.indexed ? [topic(input, values[i])] : [])),
    data: viem.encodeAbiParameters(inputs.filter(inData), values.filter(inData)),
  };
}

const revive = (_, value) => (value?.integer ? BigInt(value.integer) : value);
const request = JSON.parse(require("fs").readFileSync(0, "utf8"), revive);
console.log(JSON.stringify({
  logs: request.logs.map(encode),
  hashes: request.hashes.map((bytes) => viem.keccak256(bytes)),
}));
