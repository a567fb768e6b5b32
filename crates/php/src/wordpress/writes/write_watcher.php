<?php

namespace Forecourt;

/** Follows every statement that goes through `$wpdb`, and collects what the writes among them have changed. */
final class WriteWatcher
{
    private const WRITE = '/^(?:\s|\/\*.*?\*\/)*+(?:INSERT|REPLACE|UPDATE|DELETE|TRUNCATE|ALTER|DROP|RENAME|CREATE|LOAD|CALL)\b/is';
    private const TRANSACTION = '/^\s*(?:(START\s+TRANSACTION|BEGIN)|COMMIT|(ROLLBACK)(?!\s+TO))\b/i';
    private const AUTOCOMMIT = '/^\s*SET\b[^,=]*\bautocommit\s*=\s*(0\b|OFF|FALSE)?/i';
    /** These change files, which every site of a network shares. */
    private const CHANGES_TO_FILES = ['upgrader_process_complete', 'wp_ajax_edit-theme-plugin-file'];

    /** Whether the request has written anything but transients. */
    public bool $hasWritten = false;
    public bool $isInTransaction = false;

    private Changes $changes;
    private Outbox $outbox;
    /** WordPress has no hook after a query, so a write is looked at just before the next one. */
    private ?Write $last = null;
    private bool $isLastRoutine = false;
    private bool $hasRolledBack = false;
    private bool $isAutocommitOff = false;
    /** @var array<string, int> The counts that `noteAttemptsToDelete` has seen. */
    private array $attempts = [];

    public function __construct(Changes $changes, Outbox $outbox)
    {
        $this->changes = $changes;
        $this->outbox = $outbox;
    }

    /** Adds hooks for the changes that the database does not show. */
    public function watchHooks(): void
    {
        foreach (self::CHANGES_TO_FILES as $action) {
            add_action($action, fn () => $this->changes->addNetwork(), 0, 0);
        }
        add_action('forecourt_purge', fn () => $this->changes->addSite(Table::currentPrefix()), 10, 0);
        add_action('deleted_transient', fn ($name) => $this->noteTransient((string) $name));
        // In a persistent cache we do not see the old value. One that never expires is kept up to date by its owner.
        $set = version_compare($GLOBALS['wp_version'], '6.8', '<') ? 'setted_transient' : 'set_transient';
        add_action($set, function ($name, $value, $lifetime): void {
            if (!$lifetime && wp_using_ext_object_cache()) {
                $this->noteTransient((string) $name);
            }
        }, 10, 3);
    }

    /** Call it before each statement, and after `settle`. Returns whether the statement writes. */
    public function noteStatement(string $sql): bool
    {
        if (strncmp(ltrim($sql), 'SELECT', 6) === 0) {
            return false;
        }
        if (preg_match(self::AUTOCOMMIT, $sql, $match)) {
            $this->isInTransaction = $this->isAutocommitOff = !empty($match[1]);
        } elseif (preg_match(self::TRANSACTION, $sql, $match)) {
            $this->isInTransaction = $this->isAutocommitOff || !empty($match[1]);
            $this->hasRolledBack = !empty($match[2]);
        }
        if (!preg_match(self::WRITE, $sql)) {
            return false;
        }
        $write = new Write($sql, self::isOnMainConnection());
        $this->isLastRoutine = $write->isRoutine();
        if (!$this->isLastRoutine) {
            $this->outbox->open();
        }
        $this->last = $write;
        return true;
    }

    /** Looks at what the last write has done. Returns false if it has yet to run. `$next` is the coming statement. */
    public function settle(string $next = ''): bool
    {
        if ($this->hasRolledBack) {
            $this->hasRolledBack = false;
            $this->outbox->restore();
        }
        $write = $this->last;
        if (!$write) {
            return true;
        }
        // `$wpdb` may ask about character sets between announcing a statement and running it.
        if ($GLOBALS['wpdb']->last_query !== $write->sql && preg_match('/^(SHOW FULL COLUMNS|SELECT CONVERT\()/', $next)) {
            return false;
        }
        $this->last = null;
        if ($write->hasWritten()) {
            $this->hasWritten = $this->hasWritten || !$write->isForTransient();
            if (!$this->isLastRoutine) {
                $write->addTo($this->changes);
            }
        }
        return true;
    }

    /**
     * Notes each transient that the script has tried to delete since the last call.
     *
     * One that has expired is not there to delete, but cached pages may still show it. WordPress fires no general hook
     * for the attempt, and only counts an action with the transient's name.
     */
    public function noteAttemptsToDelete(): void
    {
        $counts = $GLOBALS['wp_actions'] ?? [];
        foreach ($counts && !Bookkeeping::isOnlyLooking() ? preg_grep('/^delete_transient_/', array_keys($counts)) : [] as $action) {
            if ($counts[$action] !== ($this->attempts[$action] ?? 0)) {
                $this->attempts[$action] = $counts[$action];
                $this->noteTransient(substr($action, strlen('delete_transient_')));
            }
        }
    }

    private function noteTransient(string $name): void
    {
        $table = new Table(Table::currentPrefix() . 'options');
        if (!Bookkeeping::covers($table, "_transient_$name")) {
            $this->changes->add(Tags::option($table->prefix, "_transient_$name"));
            $this->changes->note($table, "transient $name", false);
        }
    }

    /** A plug-in may make a `wpdb` of its own, whose statements pass the same filter. */
    private static function isOnMainConnection(): bool
    {
        foreach (debug_backtrace(DEBUG_BACKTRACE_PROVIDE_OBJECT | DEBUG_BACKTRACE_IGNORE_ARGS, 8) as $frame) {
            if (($frame['object'] ?? null) instanceof \wpdb) {
                return $frame['object'] === $GLOBALS['wpdb'] && Database::connection();
            }
        }
        return false;
    }
}
