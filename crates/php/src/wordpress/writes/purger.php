<?php

namespace Forecourt;

/**
 * Purges what a script has changed.
 *
 * A purge always follows its write and the end of its transaction. Forecourt then drops what renders in flight return,
 * and any later render reads the new state.
 */
final class Purger
{
    /** A script that runs for long, such as cron or an import, purges this often. */
    private const SECONDS_BETWEEN_PURGES = 1.0;

    public WriteWatcher $writes;

    private Changes $changes;
    private Outbox $outbox;
    private Control $control;
    private string $cause;
    /** The tag of this site's pages from earlier releases, and of those that WordPress did not render. */
    private ?string $siteTag;
    private ?float $waitingSince = null;
    /** @var string[] Tags that went out before WordPress may have cleared its persistent cache, and so go out again. */
    private array $repeated = [];

    public function __construct(Control $control, string $cause, ?string $siteTag)
    {
        $this->changes = new Changes();
        $this->outbox = new Outbox();
        $this->writes = new WriteWatcher($this->changes, $this->outbox);
        $this->control = $control;
        $this->cause = $cause;
        $this->siteTag = $siteTag;
    }

    /** Call it before each statement. Returns whether the statement writes. */
    public function noteStatement(string $sql): bool
    {
        $isSettled = $this->writes->settle($sql);
        if ($isSettled && $this->changes->names) {
            $this->waitingSince ??= microtime(true);
            // A query of ours would spoil the answer to `FOUND_ROWS()` and its like.
            if (microtime(true) - $this->waitingSince > self::SECONDS_BETWEEN_PURGES && preg_match('/\bFROM\b|^\s*(INSERT|UPDATE)/i', $sql)) {
                $this->purge(true);
            }
        }
        return $this->writes->noteStatement($sql);
    }

    /** Purges what has changed so far, unless a transaction still hides it. */
    public function purge(bool $isMidway = false): void
    {
        if (!$this->writes->settle() || $this->writes->isInTransaction) {
            return;
        }
        $this->writes->noteAttemptsToDelete();
        $fresh = $this->changes->names ? $this->changes->tags() : [];
        if ($this->changes->areVisible && $this->siteTag !== null) {
            $fresh[] = $this->siteTag;
        }
        $tags = array_merge($fresh, $this->repeated);
        $isOnlyContent = !$this->changes->includeSettings && !$this->repeated;
        $this->repeated = $isMidway && wp_using_ext_object_cache() ? $fresh : [];
        $subjects = implode(', ', array_keys($this->changes->subjects));
        $cause = $subjects ? "$this->cause: $subjects" : $this->cause;
        $isSafe = !$tags || $this->send($tags, $cause, $this->changes->fallback, $isOnlyContent);
        $this->changes->clear();
        $this->waitingSince = null;
        if ($isSafe && !$this->repeated) {
            $this->outbox->close();
        }
    }

    /** Call it when the script has ended. */
    public function finish(): void
    {
        // What is still open is rolled back, or lies in tables without transactions.
        $this->writes->isInTransaction = false;
        $this->purge();
    }

    /** Sends the purges that earlier scripts could not. */
    public function purgeLeftovers(): void
    {
        $this->writes->settle();
        $rows = $this->outbox->leftBehind();
        if (!$rows) {
            return;
        }
        $tags = array_merge($this->siteTag === null ? [] : [$this->siteTag], ...array_values($rows));
        $fallback = in_array(Tags::of(Tags::network()), $tags, true) ? 'a script ended before it could report' : null;
        if ($this->send($tags, 'an earlier change', $fallback, false)) {
            $this->outbox->remove(array_keys($rows));
        }
    }

    /** Purges one page. If that fails, its site is purged later. */
    public function purgeUrl(string $url): void
    {
        if ($this->control->purge([['url' => $url]], "$this->cause: a private page") !== null) {
            $this->changes->addSite(Table::currentPrefix());
            $this->purge();
        }
    }

    /**
     * Returns whether the tags are purged, or at least in the outbox.
     *
     * @param string[] $tags
     */
    private function send(array $tags, string $cause, ?string $fallback, bool $isOnlyContent): bool
    {
        $tags = array_values(array_unique($tags));
        $failure = $this->control->purge(array_map(fn (string $tag): array => ['tag' => $tag], $tags), $cause, $fallback, $isOnlyContent);
        if ($failure === null) {
            return true;
        }
        error_log("Forecourt did not purge the changed pages, and will be asked again: $failure");
        return $this->outbox->leave($tags);
    }
}
