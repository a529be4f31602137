#!/usr/bin/env ruby
# frozen_string_literal: true

# A client made of a socket and a msgpack library, as docs/protocol.md describes them.
#
#   ruby client.rb propose 1 '{"a": 2}'    proposes each JSON value exactly once, in order
#   ruby client.rb follow [AFTER]          prints each committed command, for ever

require "json"
require "msgpack"
require "socket"

SOCKET = ENV.fetch("RAFTSIDECAR_SOCKET", "/run/raftsidecar/raftsidecar.sock")
PATIENCE_SECONDS = 60
TEMPORARY = %w[busy no_leader timeout shutting_down bad_seq].freeze

# An error from the daemon.
class Refusal < StandardError
  attr_reader :code

  def initialize(error)
    @code = error["code"]
    super("#{error["message"]} (#{@code})")
  end
end

# One connection, with one request at a time.
class Connection
  def initialize(socket)
    @socket = socket
    @last_id = 0
  end

  def write(message)
    frame = message.to_msgpack
    @socket.write([frame.bytesize].pack("N"), frame)
  end

  def read
    message = MessagePack.unpack(read_bytes(read_bytes(4).unpack1("N")))
    raise Refusal, message["error"] if message["error"] # a failed request, or a closed event

    message
  end

  def request(op, **fields)
    write({ op: op, id: @last_id += 1, **fields })
    loop do
      message = read
      return message if message["id"] == @last_id
    end
  end

  private

  def read_bytes(count)
    bytes = @socket.read(count)
    raise EOFError, "the daemon closed the connection" unless bytes&.bytesize == count

    bytes
  end
end

# Keeps what must outlive a connection, so that a restart of the daemon loses and repeats nothing.
class Client
  def propose(values)
    seq = 1
    connected do |daemon|
      @session, @cluster = daemon.request("session").values_at("session", "cluster") unless @session
      # After a failure the same command goes again with the same seq, and the daemon knows it.
      while seq <= values.size
        command = values[seq - 1].to_msgpack # binary, so it travels as bin
        print_line daemon.request("propose", commands: [command], session: @session, seq: seq, settled: seq - 1)["index"]
        seq += 1
        @failures = 0
      end
    end
  end

  def follow(after)
    connected do |daemon|
      @cluster = daemon.request("subscribe", after: after)["cluster"]
      @failures = 0
      loop do
        event = daemon.read
        next unless event["op"] == "entries"

        event["entries"].each { |entry| print_line "#{entry[0]} #{show(entry[5])}" }
        after = event["through"]
        daemon.write({ op: "applied", index: after })
      end
    end
  end

  private

  def show(command)
    JSON.generate(MessagePack.unpack(command), allow_nan: true, max_nesting: false)
  rescue MessagePack::UnpackError, JSON::GeneratorError
    "msgpack:#{command.unpack1("H*")}"
  end

  # Runs the block on a new connection until it ends with no temporary failure.
  def connected
    UNIXSocket.open(SOCKET) do |socket|
      daemon = Connection.new(socket)
      daemon.request("hello", version: 1, name: "ruby", cluster: @cluster)
      @failures ||= 0
      yield daemon
    end
  rescue Refusal, EOFError, SystemCallError => e
    abort "cannot use the daemon at #{SOCKET}: #{e.message}" unless @failures
    @failing_since = Time.now if (@failures += 1) == 1
    final = e.is_a?(Refusal) && !TEMPORARY.include?(e.code)
    abort e.message if final || Time.now - @failing_since > PATIENCE_SECONDS
    sleep 0.1
    retry
  end
end

# Ends quietly when the output is closed, which must not pass for a lost daemon.
def print_line(line)
  $stdout.puts(line)
  $stdout.flush
rescue Errno::EPIPE
  exit
end

case ARGV
in ["propose", *texts] unless texts.empty?
  begin
    Client.new.propose(texts.map { |text| JSON.parse(text) })
  rescue JSON::ParserError => e
    abort "each command must be JSON: #{e.message}"
  end
in ["follow"] | ["follow", /\A\d+\z/] then Client.new.follow(ARGV[1].to_i)
else abort "usage: client.rb propose JSON... | client.rb follow [AFTER]"
end
