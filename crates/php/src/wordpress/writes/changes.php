<?php

namespace Forecourt;

/** The changes that are waiting to be purged. */
final class Changes
{
    /** With more names than this, everything is purged instead. */
    private const MAX_NAMES = 5000;

    /** @var array<string, true> */
    public array $names = [];
    /** @var array<string, true> What has changed, in words, for the list of recent purges. */
    public array $subjects = [];
    /** Whether any visitor may see one of the changes, so that pages with unknown reads must go. */
    public bool $areVisible = false;
    /** Whether a setting has changed, which may have closed the site to strangers. */
    public bool $includeSettings = false;
    public ?string $fallback = null;

    public function add(string ...$names): void
    {
        if (count($this->names) < self::MAX_NAMES) {
            $this->names += array_fill_keys($names, true);
        } else {
            $this->addNetwork('too many things changed at once');
        }
    }

    /** Notes that something in a table has changed. `$subject` says what. */
    public function note(Table $table, string $subject, bool $isVisible): void
    {
        if (count($this->subjects) < 10) {
            $this->subjects[$subject] = true;
        }
        if (preg_match('/^(option (?!_transient_)|network option |site )/', $subject) || ($table->kind === '' && $isVisible)) {
            $this->includeSettings = true;
        }
        if ($isVisible) {
            $this->areVisible = true;
            $this->names[$table->isShared() ? Tags::anySharedChange() : Tags::anyChange($table->prefix)] = true;
        }
    }

    /** Purges a whole site. `$fallback` says why, if that is for want of knowing better. */
    public function addSite(string $prefix, ?string $fallback = null): void
    {
        $this->names[Tags::site($prefix)] = $this->areVisible = $this->includeSettings = true;
        $this->fallback ??= $fallback;
    }

    /** Purges every site in the database. */
    public function addNetwork(?string $fallback = null): void
    {
        $this->names[Tags::network()] = $this->areVisible = $this->includeSettings = true;
        $this->fallback ??= $fallback;
    }

    /** @return string[] */
    public function tags(): array
    {
        return array_map([Tags::class, 'of'], isset($this->names[Tags::network()]) ? [Tags::network()] : array_keys($this->names));
    }

    public function clear(): void
    {
        $this->names = $this->subjects = [];
        $this->areVisible = $this->includeSettings = false;
        $this->fallback = null;
    }
}
