<?php
// Only what differs from MediaWiki's defaults.

$wgSitename = 'Wiki';
$wgServer = 'http://127.0.0.1';
$wgScriptPath = '';
$wgArticlePath = '/wiki/$1';
$wgSecretKey = 'only for this example';
$wgPingback = false;
$wgEnableEmail = false;
wfLoadSkin('Vector');

$wgDBtype = 'postgres';
$wgDBserver = getenv('PGHOST');
$wgDBport = getenv('PGPORT');
$wgDBname = getenv('PGDATABASE');
$wgDBuser = getenv('PGUSER');
$wgDBpassword = getenv('PGPASSWORD');
$wgDBmwschema = 'mediawiki';

// Debian's own folders are for www-data alone.
$wgCacheDirectory = __DIR__ . '/.build/cache';
$wgUploadDirectory = __DIR__ . '/.build/images';
$wgDBerrorLog = 'php://stderr';
$wgDebugLogGroups = ['exception' => 'php://stderr', 'fatal' => 'php://stderr'];
// install.sh builds the translations, so that no request has to.
$wgLocalisationCacheConf['store'] = 'array';
$wgLocalisationCacheConf['manualRecache'] = true;
// Else this file's age would decide whether a parse is still good.
$wgInvalidateCacheOnLocalSettingsChange = false;
// A busy wiki runs its jobs apart from its requests.
$wgJobRunRate = 0;
// The audit edits without signing in, and faster than a visitor may.
$wgRateLimits = [];

$wgParserCacheExpireTime = (int)(getenv('TTL') ?: 86400);
// There is no Redis while it is installed, and no parse may be left in the dump.
$wgMainCacheType = $wgParserCacheType = $wgMessageCacheType = CACHE_NONE;
if (getenv('REDIS_URL')) {
    $url = parse_url(getenv('REDIS_URL'));
    $wgObjectCaches['redis'] = [
        'class' => RedisBagOStuff::class,
        'servers' => ["{$url['host']}:{$url['port']}"],
        'password' => $url['pass'] ?? null,
    ];
    $wgMainCacheType = $wgParserCacheType = $wgMessageCacheType = $wgSessionCacheType = 'redis';
}

if ($address = getenv('POOL_COUNTER')) {
    $wgAutoloadClasses['PoolCounterDaemon'] = __DIR__ . '/PoolCounterDaemon.php';
    $wgPoolCounterConf['ArticleView'] = [
        'class' => 'PoolCounterDaemon',
        'address' => $address,
        'workers' => 1,
        'maxqueue' => 100,
        'timeout' => 15,
    ];
}

// COUNT=FILE notes each parse, to hold against the audit's count.
if ($count = getenv('COUNT')) {
    $wgHooks['ParserCacheSaveComplete'][] = static function ($cache, $output, $title) use ($count) {
        file_put_contents($count, sprintf("%.6f %s parse %s\n", microtime(true), getenv('PORT'), $title), FILE_APPEND);
    };
}
