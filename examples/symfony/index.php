<?php
// Symfony Cache on Redis, through its Contracts API, whose lock and early expiration are on by default.
//
// What it loses in the audit, and why ("every herd" is `cold-start`, `expiry`, `holder-dies`, `caller-leaves`
// and `retry-storm`):
//
// - Every herd: Its lock is a file lock, which holds within one host. We gave each instance its own file, as
//   separate hosts would have.
// - `redis-hang`, by default: It has no short timeout, so users wait for Redis.
// - `redis-restart`, and `redis-hang` with timeouts: Waiters look in Redis for the holder's value, find none,
//   and run the query one after another.
// - `origin-down`: It serves no old value when the callback fails.
// - `write-race`, `holder-pauses`, with `delete`: The overtaken result is stored after the deletion.
// - `write-in-outage`, with timeouts: `save` returns `false` when Redis fails. Our service does not check
//   that, so it acknowledges the write with the old version in place.
//
// Its lock and its early refresh are on by default. The early refresh is random, so it saves `expiry` in some
// runs, though not in the grid's. It does not claim that the lock holds across hosts.
//
// The framework connects lazily, and so do both rows. With the component alone, pass `lazy` yourself, or
// every request throws while Redis is away.
//
// Tags lose `write-race`. `TagAwareAdapter` reads a tag's version when it saves the item, which is after the
// query, so an overtaken result gets the new version. Put a version of your own in the key.

use Symfony\Component\Cache\Adapter\RedisAdapter;
use Symfony\Component\Cache\LockRegistry;
use Symfony\Contracts\Cache\ItemInterface;

require 'Symfony/Component/Cache/autoload.php';

// Symfony locks its own source files, which the audit's instances share and a fleet's hosts do not.
LockRegistry::setFiles([getenv('HOST_LOCK')]);

$safest = getenv('SETTINGS') === 'safest';
$timeouts = $safest ? ['timeout' => 0.25, 'read_timeout' => 0.25] : [];
// The framework passes `lazy` for every pool that it configures.
$cache = new RedisAdapter(RedisAdapter::createConnection(getenv('REDIS_URL'), ['lazy' => true] + $timeouts));

function loadTop(ItemInterface $item): array
{
    $item->expiresAfter((int) (getenv('TTL') ?: 300));
    // libpq takes the address and the login from the PG* variables.
    $database = new PDO('pgsql:');
    // The service's own count, with which the audit's is compared.
    file_put_contents(getenv('LOADS') ?: '/dev/null', (int) (microtime(true) * 1e6)."\n", FILE_APPEND);

    return $database->query(file_get_contents(__DIR__.'/../top.sql'))->fetchAll(PDO::FETCH_ASSOC);
}

switch ($_SERVER['REQUEST_METHOD'].' '.$_SERVER['DOCUMENT_URI']) {
    case 'GET /top':
        header('Content-Type: application/json');
        // A tag has a version too, but it is read after the query, so it would pass an overtaken result as new.
        $key = $safest ? 'top.'.$cache->getItem('top-version')->get() : 'top';
        echo json_encode(['top' => $cache->get($key, 'loadTop')]);
        break;
    case 'POST /price':
        $price = str_replace('$1', '?', file_get_contents(__DIR__.'/../price.sql'));
        (new PDO('pgsql:'))->prepare($price)->execute([$_GET['to']]);
        if ($safest) {
            $cache->save($cache->getItem('top-version')->set(bin2hex(random_bytes(8))));
        } else {
            $cache->delete('top');
        }
        http_response_code(204);
        break;
    default:
        http_response_code(404);
}
