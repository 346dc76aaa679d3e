<?php
// A client for poolcounterd. MediaWiki 1.39 leaves that to an extension, which Debian does not ship.

class PoolCounterDaemon extends PoolCounter
{
    private const PORT = 7531;

    private string $address;
    /** The daemon frees a lock when its connection closes. */
    private $connection;

    public function __construct(array $conf, string $type, string $key)
    {
        parent::__construct($conf, $type, $key);
        $this->address = $conf['address'];
    }

    public function acquireForMe($timeout = null)
    {
        return $this->acquire('ACQ4ME', $timeout ?? $this->timeout);
    }

    public function acquireForAnyone($timeout = null)
    {
        return $this->acquire('ACQ4ANY', $timeout ?? $this->timeout);
    }

    public function release()
    {
        return $this->ask('RELEASE');
    }

    private function acquire(string $command, int $timeout): Status
    {
        return $this->ask("$command " . rawurlencode($this->key) . " $this->workers $this->maxqueue $timeout");
    }

    private function ask(string $line): Status
    {
        $this->connection = $this->connection ?: fsockopen($this->address, self::PORT);
        $answer = $this->connection && fwrite($this->connection, "$line\n") ? trim(fgets($this->connection)) : '';
        // Each answer is the name of one of PoolCounter's constants.
        return defined("PoolCounter::$answer")
            ? Status::newGood(constant("PoolCounter::$answer"))
            : Status::newFatal('pool-errorunknown');
    }
}
